//! etcd's members as each answered for itself, and the rules that keep their quorum.

use itertools::Itertools;

use crate::{Failure, Host, names};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Etcd {
    pub members: Vec<EtcdMember>,
    /// What has stopped all writes, such as NOSPACE.
    pub alarm: Option<String>,
    /// The host from which they were asked.
    pub seen_from: Host,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct EtcdMember {
    pub id: u64,
    /// Empty until it has started.
    pub name: String,
    pub peer_urls: Vec<String>,
    pub client_url: Option<String>,
    pub is_learner: bool,
    pub health: MemberHealth,
    /// Whom it takes for the leader.
    pub leader: Option<u64>,
    /// How far its log goes, if it answered.
    pub raft_index: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum MemberHealth {
    Healthy,
    /// With what it, or the network, said.
    Unhealthy(String),
    /// What answers at its address is some other member, as after its data was lost.
    Replaced,
    #[default]
    Unstarted,
}

/// Why etcd is not safe to change: the rule that is broken, and what shows it.
#[derive(Clone, Debug, thiserror::Error)]
pub enum EtcdHazard {
    #[error(transparent)]
    Unasked(#[from] Failure),
    #[error(
        "etcd has lost its quorum: {sound} of {} healthy; for the way back, run: poolkeeper doctor",
        names::count(*voters, "member")
    )]
    NoQuorum { sound: usize, voters: usize },
    #[error("etcd's members do not agree on a leader")]
    NoLeader,
    #[error(
        "etcd has raised an alarm ({0}), and takes no writes; for NOSPACE, run `etcdctl \
         compact`, `etcdctl defrag --cluster` and `etcdctl alarm disarm`"
    )]
    Alarm(String),
    #[error(
        "{}; first bring it back with `poolkeeper node rejoin`, or give its place to a new \
         host with `poolkeeper node replace`; see: poolkeeper doctor",
        .0.iter().filter_map(EtcdMember::fault).join(", and ")
    )]
    Unsound(Vec<EtcdMember>),
    #[error("{0} is etcd's only member; add another first")]
    OnlyMember(Box<EtcdMember>),
    #[error("etcd has a member in its place already, {0}; see: poolkeeper doctor")]
    PlaceTaken(Box<EtcdMember>),
    #[error("etcd still lists {0}")]
    StillListed(Box<EtcdMember>),
    #[error(
        "the etcd member {0} is at no known host's address, and may be this one's; make its \
         host answer SSH, or remove that member with etcdctl"
    )]
    Unaccounted(Box<EtcdMember>),
    #[error(
        "etcd on {host} would drop every other member at its next start; take force-new-cluster \
         out of /etc/kubernetes/manifests/etcd.yaml or /etc/etcd.env there"
    )]
    ForcesNewCluster { host: String },
    #[error(
        "{host} is a member of a second etcd cluster ({url}), whose quorum poolkeeper does not \
         guard; change the control plane the way it was installed"
    )]
    SecondCluster { host: String, url: String },
}

/// The host in `https://HOST:PORT` or `HOST:PORT`, without an IPv6 address's brackets.
pub fn host_in(url: &str) -> &str {
    let place = url.split_once("://").map_or(url, |(_, rest)| rest).trim_end_matches('/');
    match place.strip_prefix('[') {
        Some(rest) => rest.split(']').next().unwrap_or(rest),
        None => place.split(':').next().unwrap_or(place),
    }
}

/// `HOST:PORT`, with an IPv6 address in brackets.
pub fn with_port(host: &str, port: u16) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

impl EtcdMember {
    pub fn address(&self) -> &str {
        self.peer_urls.first().map_or("", |url| host_in(url))
    }

    /// Whether it votes, and is well.
    pub fn is_sound(&self) -> bool {
        self.health == MemberHealth::Healthy && !self.is_learner
    }

    pub fn fault(&self) -> Option<String> {
        let fault = match &self.health {
            MemberHealth::Unstarted => "was added and has never started".into(),
            MemberHealth::Replaced => "has lost its data: another member answers there".into(),
            _ if self.is_learner => "is still a learner".into(),
            MemberHealth::Unhealthy(cause) => format!("is not healthy ({cause})"),
            MemberHealth::Healthy => return None,
        };
        Some(format!("the etcd member {self} {fault}"))
    }
}

impl std::fmt::Display for EtcdMember {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.name.as_str() {
            "" => write!(f, "{:x} at {}", self.id, self.address()),
            name => write!(f, "{name} at {}", self.address()),
        }
    }
}

impl Etcd {
    pub fn voters(&self) -> usize {
        self.members.iter().filter(|member| !member.is_learner).count()
    }

    pub fn sound(&self) -> impl Iterator<Item = &EtcdMember> {
        self.members.iter().filter(|member| member.is_sound())
    }

    pub fn has_quorum(&self) -> bool {
        self.sound().count() > self.voters() / 2
    }

    /// The leader, if all sound members name the same one.
    pub fn leader(&self) -> Option<&EtcdMember> {
        let id = self.sound().next()?.leader?;
        let agreed = self.sound().all(|member| member.leader == Some(id));
        self.members.iter().find(|member| agreed && member.id == id)
    }

    /// A node's member: at one of its addresses, or else, having moved, under its name. A sound
    /// one is never taken by name: Kubespray's etcd1 need not be on the host etcd1.
    pub fn member_of(&self, node: &str, addresses: &[String]) -> Option<&EtcdMember> {
        let is_there = |member: &&EtcdMember| {
            member.peer_urls.iter().any(|url| addresses.iter().any(|own| own == host_in(url)))
        };
        let has_moved = |member: &&EtcdMember| member.name == node && !member.is_sound();
        self.members.iter().find(is_there).or_else(|| self.members.iter().find(has_moved))
    }

    pub fn without(&self, id: u64) -> Self {
        let members = self.members.iter().filter(|member| member.id != id).cloned().collect();
        Self { members, ..self.clone() }
    }

    pub fn check_quorum(&self) -> Result<(), EtcdHazard> {
        let (sound, voters) = (self.sound().count(), self.voters());
        if self.has_quorum() { Ok(()) } else { Err(EtcdHazard::NoQuorum { sound, voters }) }
    }

    /// All members are present and started, none is a learner, and there is one leader.
    pub fn check_whole(&self) -> Result<(), EtcdHazard> {
        self.check_quorum()?;
        self.check_members()?;
        self.leader().map(drop).ok_or(EtcdHazard::NoLeader)
    }

    pub fn check_alarm(&self) -> Result<(), EtcdHazard> {
        self.alarm.clone().map_or(Ok(()), |alarm| Err(EtcdHazard::Alarm(alarm)))
    }

    fn check_members(&self) -> Result<(), EtcdHazard> {
        self.check_alarm()?;
        let unsound =
            self.members.iter().filter(|member| !member.is_sound()).cloned().collect_vec();
        if unsound.is_empty() { Ok(()) } else { Err(EtcdHazard::Unsound(unsound)) }
    }

    /// A member that is added raises the quorum before it can vote.
    pub fn check_addition(&self) -> Result<(), EtcdHazard> {
        self.check_quorum()?;
        self.check_members()
    }

    /// For the host of this member, or of none. The only member may restart: there is no other way.
    pub fn check_restart(&self, member: Option<&EtcdMember>) -> Result<(), EtcdHazard> {
        match member {
            Some(member) if !member.is_sound() => self.check_quorum(),
            _ => self.check_whole(),
        }
    }

    /// One that is not sound has no vote to lose. A sound one may go only while all others are too.
    pub fn check_removal(&self, member: &EtcdMember) -> Result<(), EtcdHazard> {
        self.check_quorum()?;
        if self.members.len() == 1 {
            return Err(EtcdHazard::OnlyMember(member.clone().into()));
        }
        if member.is_sound() { self.check_members() } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A letter for each member: healthy, dead, learner or unstarted.
    fn etcd(states: &str) -> Etcd {
        let member = |(id, state): (u64, char)| EtcdMember {
            id,
            name: format!("cp{id}"),
            peer_urls: vec![format!("https://10.0.0.{id}:2380")],
            is_learner: state == 'l',
            health: match state {
                'd' => MemberHealth::Unhealthy("refused".into()),
                'u' => MemberHealth::Unstarted,
                _ => MemberHealth::Healthy,
            },
            leader: Some(1),
            ..EtcdMember::default()
        };
        Etcd { members: (1..).zip(states.chars()).map(member).collect(), ..Etcd::default() }
    }

    #[test]
    fn no_change_that_is_allowed_loses_the_quorum() {
        let mut all = vec![String::new()];
        for _ in 0..5 {
            all = all
                .iter()
                .flat_map(|start| "hdlu".chars().map(move |c| format!("{start}{c}")))
                .collect();
            for states in &all {
                let before = etcd(states);
                for member in
                    before.members.iter().filter(|member| before.check_removal(member).is_ok())
                {
                    assert!(before.without(member.id).has_quorum(), "{states} less {member}");
                }
                assert_eq!(before.check_addition().is_ok(), states.chars().all(|c| c == 'h'));
            }
        }
    }

    #[test]
    fn the_dead_member_may_go_and_no_other() {
        let etcd = etcd("hhd");
        let allowed = etcd.members.iter().map(|member| etcd.check_removal(member).is_ok());
        assert_eq!(allowed.collect::<Vec<_>>(), [false, false, true]);
    }

    #[test]
    fn an_address_is_matched_whole_and_outranks_a_name() {
        let etcd = etcd("dh");
        let id =
            |name, address: &str| etcd.member_of(name, &[address.into()]).map(|member| member.id);
        assert_eq!(
            [id("cp1", "10.0.0.2"), id("cp1", "x"), id("x", "10.0.0.10")],
            [Some(2), Some(1), None]
        );
        assert_eq!(id("cp2", "x"), None);
        assert_eq!(host_in("https://[fd00::1]:2380"), "fd00::1");
    }
}
