//! A witness that shares no code with poolkeeper: `kubectl get --watch`, which sees every change.

use std::collections::BTreeMap;
use std::io::BufReader;
use std::process::{Child, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use serde_json::Value;

use super::world::{World, name};

/// The watched objects at one moment, by name.
pub type State = BTreeMap<String, Value>;

pub struct Watch {
    kubectl: Child,
    events: Receiver<Value>,
    state: State,
}

impl Watch {
    pub fn start(world: &World, what: &str) -> Watch {
        let mut command = world.lab.kubectl();
        command.arg("get").args(what.split(' '));
        command.args(["--watch", "--output-watch-events", "--output=json"]);
        let mut kubectl = command.stdout(Stdio::piped()).spawn().unwrap();
        let printed = BufReader::new(kubectl.stdout.take().unwrap());
        let (sender, events) = mpsc::channel();
        std::thread::spawn(move || {
            let events = serde_json::Deserializer::from_reader(printed).into_iter::<Value>();
            events.map_while(Result::ok).try_for_each(|event| sender.send(event))
        });
        Watch { kubectl, events, state: State::new() }
    }

    /// Each state since the last call, up to and including the first that `is_last` accepts.
    pub fn until(&mut self, what: &str, is_last: impl Fn(&State) -> bool) -> Vec<State> {
        let mut states = Vec::new();
        while !states.last().is_some_and(&is_last) {
            let event = self.events.recv_timeout(Duration::from_secs(240));
            let event = event.unwrap_or_else(|error| panic!("never saw {what}: {error}"));
            let object = &event["object"];
            match event["type"].as_str() {
                Some("ADDED" | "MODIFIED") => {
                    self.state.insert(name(object).into(), object.clone())
                }
                Some("DELETED") => self.state.remove(name(object)),
                _ => panic!("the watch may have missed a change: {event}"),
            };
            states.push(self.state.clone());
        }
        states
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let _ = self.kubectl.kill();
        let _ = self.kubectl.wait();
    }
}
