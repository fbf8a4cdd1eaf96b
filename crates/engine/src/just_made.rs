//! What providers have just said of new machines, so that a join need not ask again.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use poolkeeper_model::{Instance, Mark};
use tokio::time::Instant;

/// No longer than a slow cloud takes to answer, so this is as good as a new answer.
const FRESH_FOR: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct JustMade(Mutex<HashMap<String, (Instant, Instance)>>);

impl JustMade {
    /// One without a mark or an address is of no use to a join.
    pub fn keep(&self, instance: &Instance) {
        if let (Some(mark), Some(_)) = (&instance.mark, &instance.host) {
            self.fresh().insert(mark.machine.clone(), (Instant::now(), instance.clone()));
        }
    }

    /// Only once, so that a second attempt hears the provider anew.
    pub fn take(&self, id: &str, mark: &Mark) -> Option<Instance> {
        let (_, instance) = self.fresh().remove(&mark.machine)?;
        Some(instance).filter(|made| made.id == id && made.mark.as_ref() == Some(mark))
    }

    fn fresh(&self) -> MutexGuard<'_, HashMap<String, (Instant, Instance)>> {
        let mut all = self.0.lock();
        all.retain(|_, (since, _)| since.elapsed() < FRESH_FOR);
        all
    }
}

#[cfg(test)]
mod tests {
    use poolkeeper_model::Host;

    use super::*;

    #[test]
    fn an_answer_serves_one_join_of_that_machine_while_it_is_fresh() {
        let mark = Mark { cluster: "ours".into(), machine: "m1".into() };
        let instance = Instance {
            id: "id-1".into(),
            name: "web-01".into(),
            mark: Some(mark.clone()),
            host: Some(Host::default()),
            node_provider_id: None,
        };
        let made = JustMade::default();

        made.keep(&instance);
        assert!(made.take("id-1", &mark).is_some());
        assert!(made.take("id-1", &mark).is_none());

        made.keep(&instance);
        assert!(made.take("id-2", &mark).is_none());
        made.keep(&instance);
        assert!(made.take("id-1", &Mark { cluster: "theirs".into(), ..mark.clone() }).is_none());

        made.keep(&Instance { host: None, ..instance.clone() });
        assert!(made.take("id-1", &mark).is_none());

        made.keep(&instance);
        made.fresh().values_mut().for_each(|(since, _)| *since -= FRESH_FOR);
        assert!(made.take("id-1", &mark).is_none());
    }
}
