//! Brings some ports of the machine's loopback into the lab's, which has no other way out.

use std::net::{Ipv4Addr, TcpListener};
use std::thread;

use anyhow::{Context, Result};

use super::{accept, balancer};
use crate::server_thread::register;
use crate::step::joined;
use crate::{Lab, ServerThread};

impl Lab {
    /// Lets what [`Lab::command`] starts reach these ports of the machine's 127.0.0.1, at the same
    /// address. The hosts still cannot. It relays until the result is dropped.
    pub fn relay(&self, ports: &[u16]) -> Result<ServerThread> {
        // A socket stays in the network where it was made, so only this passing thread moves there.
        let listen_inside = || {
            self.enter_network()?;
            let listen = |port: &u16| {
                let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, *port))
                    .with_context(|| format!("cannot listen on port {port} in the lab"))?;
                anyhow::Ok((listener, *port))
            };
            ports.iter().map(listen).collect::<Result<Vec<_>>>()
        };
        let listeners = thread::scope(|scope| joined(scope.spawn(listen_inside)))?;

        ServerThread::start(move || {
            for (listener, port) in listeners {
                let outside = (Ipv4Addr::LOCALHOST, port).into();
                let forward = move |client| balancer::forward(client, vec![outside]);
                tokio::spawn(accept(register(listener)?, forward));
            }
            Ok(())
        })
    }
}
