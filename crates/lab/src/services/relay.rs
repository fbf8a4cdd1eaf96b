//! Brings some ports of the machine's loopback into the lab's, which has no other way out.

use std::fs::File;
use std::net::{Ipv4Addr, TcpListener};
use std::thread;

use anyhow::{Context, Result};
use futures::future::join_all;
use nix::sched::{CloneFlags, setns};

use super::{accept, balancer};
use crate::step::joined;
use crate::{Lab, ServerThread};

impl Lab {
    /// Lets what [`Lab::command`] starts reach these ports of the machine's 127.0.0.1, at the same
    /// address. The hosts still cannot. It relays until the result is dropped.
    pub fn relay(&self, ports: &[u16]) -> Result<ServerThread> {
        let network = File::open(self.record.init.network())?;
        // A socket stays in the network where it was made, so only this passing thread moves there.
        let listen_inside = || {
            setns(network, CloneFlags::CLONE_NEWNET).context("cannot enter the lab's network")?;
            let listen = |port: &u16| {
                let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, *port))
                    .with_context(|| format!("cannot listen on port {port} in the lab"))?;
                listener.set_nonblocking(true)?;
                anyhow::Ok((listener, *port))
            };
            ports.iter().map(listen).collect::<Result<Vec<_>>>()
        };
        let listeners = thread::scope(|scope| joined(scope.spawn(listen_inside)))?;

        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let mut relays = Vec::new();
        for (listener, port) in listeners {
            let _entered = runtime.enter();
            let outside = (Ipv4Addr::LOCALHOST, port).into();
            let forward = move |client| balancer::forward(client, vec![outside]);
            relays.push(accept(tokio::net::TcpListener::from_std(listener)?, forward));
        }
        Ok(ServerThread::spawn(move |stopped| {
            runtime.spawn(join_all(relays));
            let _ = runtime.block_on(stopped);
        }))
    }
}
