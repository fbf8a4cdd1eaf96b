//! Tries the network from a probe pod.
//!
//! The pod runs CoreDNS, since that image is one that every node can get, also without the
//! internet. Each of its ports forwards DNS questions along one [`Path`]. They are put to it through
//! the kubelet, so that asking does not depend on the network that is being tried.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use futures::future::join_all;
use itertools::Itertools;
use k8s_openapi::api::core::v1;
use simple_dns::{CLASS, Name, Packet, PacketFlag, Question, RCODE, TYPE};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;

use super::dns::Dns;
use super::paths::{Answers, Path};
use super::probe::NETWORK_CONTAINER;
use crate::pods::Pod;
use crate::{Cluster, Error};

/// Where a probe answers another.
const OWN_PORT: u16 = 10053;
const CONNECT_LIMIT: Duration = Duration::from_secs(10);

/// Where each path of one probe leads.
pub(super) struct Routes {
    upstreams: Vec<(Path, String)>,
    /// The address that is looked up: a reverse lookup needs no cluster domain.
    looked_up: IpAddr,
}

impl Routes {
    /// `None` where the cluster has no Service of its API server.
    pub fn new(dns: &Dns, node: &str, other_probe: Option<IpAddr>) -> Option<Self> {
        let at = |address: IpAddr, port| SocketAddr::new(address, port).to_string();
        let pods: Vec<String> = dns.targets(node).into_iter().map(|pod| at(pod, 53)).collect();
        let is_up = !pods.is_empty();
        let upstreams = [
            (Path::DnsPods, is_up.then(|| pods.join(" "))),
            (Path::DnsService, dns.service.filter(|_| is_up).map(|address| at(address, 53))),
            (Path::Resolver, is_up.then(|| "/etc/resolv.conf".into())),
            (Path::ApiService, Some(format!("tls://{}", at(dns.api_service?, 443)))),
            (Path::OtherProbe, other_probe.map(|address| at(address, OWN_PORT))),
        ];
        let upstreams = upstreams.into_iter().filter_map(|(path, to)| Some((path, to?))).collect();
        Some(Self { upstreams, looked_up: dns.api_service? })
    }

    pub fn paths(&self) -> impl Iterator<Item = Path> {
        self.upstreams.iter().map(|(path, _)| *path).chain([Path::Inbound])
    }

    pub fn corefile(&self) -> String {
        let forward = |(path, upstream): &(Path, String)| {
            let (port, log) = (*path as u16, if *path == Path::ApiService { "errors" } else { "" });
            format!(
                ".:{port} {{\n{log}\nforward . {upstream} {{\nprefer_udp\nmax_fails 1\n}}\n}}\n"
            )
        };
        let own = format!(".:{OWN_PORT} {{\nwhoami\nhealth :{}\n}}\n", Path::Inbound as u16);
        self.upstreams.iter().map(forward).chain([own]).collect()
    }

    fn question(&self) -> Vec<u8> {
        let name = match self.looked_up {
            IpAddr::V4(address) => address.octets().iter().rev().join(".") + ".in-addr.arpa",
            IpAddr::V6(address) => {
                hex::encode(address.octets()).chars().rev().join(".") + ".ip6.arpa"
            }
        };
        let mut packet = Packet::new_query(1);
        packet.set_flags(PacketFlag::RECURSION_DESIRED);
        let name = Name::new_unchecked(&name);
        packet.questions.push(Question::new(name, TYPE::PTR.into(), CLASS::IN.into(), false));
        packet.build_bytes_vec().unwrap_or_default()
    }
}

/// A reply to a DNS question.
#[derive(Clone, Copy, PartialEq)]
enum Reply {
    None,
    /// The probe could not get one from further on.
    Failure,
    Empty,
    Record,
}

async fn exchange(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    question: &[u8],
) -> std::io::Result<Reply> {
    stream.write_all(&[&(question.len() as u16).to_be_bytes(), question].concat()).await?;
    let mut reply = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut reply).await?;
    let reply = Packet::parse(&reply).map_err(std::io::Error::other)?;
    Ok(match reply.rcode() {
        RCODE::ServerFailure => Reply::Failure,
        _ if reply.answers.is_empty() => Reply::Empty,
        _ => Reply::Record,
    })
}

impl Cluster {
    /// Tries these paths at once, each for at most `limit`. Fails if the pod could not be asked.
    pub(super) async fn try_paths(
        &self,
        (pod, routes): (&Pod, &Routes),
        paths: &[Path],
        limit: Duration,
    ) -> Result<Answers, Error> {
        let replies = join_all(paths.iter().map(|path| self.try_path(pod, routes, *path, limit)));
        let replies: Vec<Reply> = replies.await.into_iter().collect::<Result<_, _>>()?;
        let replies = || paths.iter().copied().zip(replies.iter().copied());
        // A name server that is not the cluster's replies too, without the record.
        let has_no_record = replies().any(|found| found == (Path::DnsService, Reply::Empty));
        let works = |(path, reply)| match reply {
            Reply::Empty => (path, path != Path::Resolver || has_no_record),
            _ => (path, reply == Reply::Record),
        };
        Ok(replies().map(works).collect())
    }

    async fn try_path(
        &self,
        pod: &Pod,
        routes: &Routes,
        path: Path,
        limit: Duration,
    ) -> Result<Reply, Error> {
        let port = path as u16;
        if path == Path::Inbound {
            let health = format!("{}:{port}/proxy/health", pod.path());
            return match self.through_server(&health, limit).await {
                Ok(_) => Ok(Reply::Record),
                Err(error) if error.code() == Some(403) => Err(error),
                Err(_) => Ok(Reply::None),
            };
        }
        let reply = self.ask(pod, port, &routes.question(), limit).await?;
        if path != Path::ApiService || reply == Reply::None {
            return Ok(reply);
        }
        // The API server speaks no DNS. That the probe disliked its certificate shows that it answered.
        let log = format!("{}/log?container={NETWORK_CONTAINER}&tailLines=20", pod.path());
        let has_answered = self.through_server(&log, CONNECT_LIMIT).await?.contains("x509");
        Ok(if has_answered { Reply::Record } else { Reply::None })
    }

    async fn ask(
        &self,
        pod: &Pod,
        port: u16,
        question: &[u8],
        limit: Duration,
    ) -> Result<Reply, Error> {
        let unusable = |cause: &str| Error::Unusable(format!("cannot ask the probe pod: {cause}"));
        let pods: kube::Api<v1::Pod> =
            kube::Api::namespaced(self.servers.current().client, &pod.metadata.namespace);
        let connected = timeout(CONNECT_LIMIT, pods.portforward(&pod.metadata.name, &[port])).await;
        let mut forwarder = (connected.map_err(|_| unusable("its kubelet does not answer"))?)
            .map_err(|error| self.explain("forward a port of the probe pod".into(), error))?;
        let stream = forwarder.take_stream(port).ok_or_else(|| unusable("no stream was opened"))?;
        let reply = timeout(limit, exchange(stream, question)).await;
        forwarder.abort();
        reply.unwrap_or(Ok(Reply::None)).map_err(|error| unusable(&error.to_string()))
    }
}
