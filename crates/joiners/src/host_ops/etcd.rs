//! etcd's members, asked and changed through its JSON gateway from one of the cluster's own hosts.

use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use itertools::Itertools;
use poolkeeper_exec::Session;
use poolkeeper_model::{Etcd, EtcdMember, Failure, Host, MemberHealth, host_in, with_port};
use serde_json::{Value, json};

use super::{SshHostOperations, script, succeeded};

pub(super) const GATEWAY: &str = include_str!("scripts/etcd.sh");
/// A member that needs longer for one read is no use to a quorum either.
const ANSWER_SECONDS: u64 = 4;
const CHANGE_SECONDS: u64 = 20;
const CLIENT_PORT: u16 = 2379;

/// The JSON of a success, or else what went wrong.
type Answer = Result<Value, Failure>;

/// A URL, and the body if it is a POST.
type Call = (String, Option<Value>);

fn is_url(text: &str) -> bool {
    let plain = |c: char| c.is_ascii_alphanumeric() || ".-:[]".contains(c);
    text.strip_prefix("https://").is_some_and(|rest| !rest.is_empty() && rest.chars().all(plain))
}

async fn call(session: &mut Session, calls: &[Call], seconds: u64) -> Result<Vec<Answer>, Failure> {
    let line = |(url, body): &Call| {
        format!("{url} {}", body.as_ref().map(Value::to_string).unwrap_or_default())
    };
    let script = script(&[GATEWAY, "make_calls"])
        .with("CALLS", calls.iter().map(line).join("\n"))
        .with("SECONDS_EACH", seconds.to_string());
    let output = session.run(&script, Duration::from_secs(seconds + 30)).await?;
    let output = succeeded(output, session, "ask etcd")?;
    let answer = |number: usize| {
        let mut told = output.told_pairs("answer");
        read(told.find(|(own, _)| own.parse() == Ok(number)).map_or("no answer", |(_, text)| text))
    };
    Ok((0..calls.len()).map(answer).collect())
}

fn read(text: &str) -> Answer {
    let Ok(value) = serde_json::from_str::<Value>(text) else {
        // "curl: (7) Failed to connect to ...", which may go on with general advice.
        let cause = text.strip_prefix("curl: (").and_then(|rest| rest.split_once(") "));
        let cause = cause.map_or(text, |(_, cause)| cause);
        let cause = cause.split_once("More details").map_or(cause, |(cause, _)| cause);
        return Err(Failure::try_later(cause.chars().take(160).collect::<String>()));
    };
    match value["message"].as_str().filter(|_| !value["code"].is_null()) {
        Some(message) => Err(Failure::try_later(message)),
        None => Ok(value),
    }
}

/// The gateway writes 64-bit numbers as text.
fn number(value: &Value) -> Option<u64> {
    value.as_str()?.parse().ok()
}

fn member(listed: &Value) -> Option<EtcdMember> {
    let urls = |field: &str| -> Vec<String> {
        let all = listed[field].as_array().into_iter().flatten().filter_map(Value::as_str);
        all.filter(|url| is_url(url)).map(str::to_owned).collect()
    };
    let (peer_urls, clients) = (urls("peerURLs"), urls("clientURLs"));
    let own = clients.iter().find(|url| peer_urls.iter().any(|peer| host_in(peer) == host_in(url)));
    Some(EtcdMember {
        id: number(&listed["ID"])?,
        name: listed["name"].as_str().unwrap_or_default().to_owned(),
        client_url: own.or(clients.first()).cloned(),
        is_learner: listed["isLearner"] == true,
        peer_urls,
        ..EtcdMember::default()
    })
}

fn health(member: &EtcdMember, list: &Value, status: &Answer, health: &Answer) -> MemberHealth {
    let is_another = |status: &Value| {
        number(&status["header"]["member_id"]) != Some(member.id)
            || status["header"]["cluster_id"] != list["header"]["cluster_id"]
    };
    match (status, health) {
        (Ok(status), _) if is_another(status) => MemberHealth::Replaced,
        (Err(cause), _) => MemberHealth::Unhealthy(cause.to_string()),
        (_, Ok(health)) if health["health"] == "true" => MemberHealth::Healthy,
        (Ok(status), _) if number(&status["leader"]).is_none() => {
            MemberHealth::Unhealthy("it has no leader".into())
        }
        (_, Ok(health)) => MemberHealth::Unhealthy(
            health["reason"].as_str().unwrap_or("it reports itself unhealthy").into(),
        ),
        (_, Err(cause)) => MemberHealth::Unhealthy(cause.to_string()),
    }
}

impl SshHostOperations {
    /// A member that has lost its data may start a cluster of its own, and find that healthy. So
    /// a view of one member counts only when no host has a larger one.
    pub(super) async fn best_view(&self, hosts: &[Host]) -> Result<Etcd, Failure> {
        let mut views: FuturesUnordered<_> = hosts.iter().map(|host| self.view(host)).collect();
        let (mut found, mut causes) = (Vec::new(), Vec::new());
        while let Some(view) = views.next().await {
            match view {
                Ok(etcd) if etcd.members.len() > 1 && etcd.check_whole().is_ok() => {
                    return Ok(etcd);
                }
                Ok(etcd) => found.push(etcd),
                Err(failure) => causes.push(failure.message),
            }
        }
        let worth = |etcd: &Etcd| (etcd.members.len() > 1, etcd.sound().count());
        found.into_iter().max_by_key(worth).ok_or_else(|| {
            let cause =
                causes.iter().min().map_or("no control-plane host is known", String::as_str);
            Failure::blocked(format!("no etcd member can be asked: {cause}"))
        })
    }

    async fn view(&self, host: &Host) -> Result<Etcd, Failure> {
        let mut session = self.log_in(host).await?;
        let list = Self::member_list(&mut session).await?;
        let listed = list["members"].as_array().into_iter().flatten();
        let mut members: Vec<EtcdMember> = listed.filter_map(member).collect();
        members.sort_by(|a, b| a.name.cmp(&b.name));
        let urls = members.iter().filter_map(|member| member.client_url.as_ref());
        let both = |url| {
            [
                (format!("{url}/v3/maintenance/status"), Some(json!({}))),
                (format!("{url}/health?exclude=NOSPACE"), None),
            ]
        };
        let calls: Vec<Call> = urls.flat_map(both).collect();
        let answers = call(&mut session, &calls, ANSWER_SECONDS).await?;
        let started = members.iter_mut().filter(|member| member.client_url.is_some());
        for (member, [status, own]) in started.zip(answers.as_chunks().0) {
            member.health = health(member, &list, status, own);
            let told = |field: &str| number(&status.as_ref().ok()?[field]);
            (member.raft_index, member.leader) = (told("raftIndex"), told("leader"));
        }
        let seen_from = Host { host_key: Some(session.host_key().to_string()), ..host.clone() };
        let mut errors =
            answers.iter().flatten().flat_map(|answer| answer["errors"].as_array()).flatten();
        let alarm = errors
            .find_map(|error| Some(error.as_str()?.split_once("alarm:")?.1.trim().to_owned()));
        Ok(Etcd { members, alarm, seen_from })
    }

    /// From the first member that answers. A list that a quorum vouches for outranks any other.
    async fn member_list(session: &mut Session) -> Result<Value, Failure> {
        let output =
            session.run(&script(&[GATEWAY, "tell_endpoints"]), Duration::from_secs(30)).await?;
        let output = succeeded(output, session, "find etcd")?;
        let listed = |key| output.fact(key).unwrap_or_default().split_terminator(',');
        let peers = listed("peers").filter_map(|entry| entry.split_once('='));
        let peers =
            peers.map(|(_, url)| format!("https://{}", with_port(host_in(url), CLIENT_PORT)));
        let urls = listed("endpoints").map(str::to_owned).chain(peers);
        let urls: Vec<String> = urls.filter(|url| is_url(url)).unique().collect();
        let mut cause = "it names no etcd over TLS".to_owned();
        let (own, others) = urls.split_at(urls.len().min(1));
        for (urls, linearizable) in [(own, true), (others, true), (&urls[..], false)] {
            let body = json!({"linearizable": linearizable});
            let ask = |url| (format!("{url}/v3/cluster/member/list"), Some(body.clone()));
            let calls: Vec<Call> = urls.iter().map(ask).collect();
            if calls.is_empty() {
                continue;
            }
            for answer in call(session, &calls, ANSWER_SECONDS).await? {
                match answer {
                    Ok(list) if list["members"].is_array() => return Ok(list),
                    other => cause = other.err().map_or(cause, |failure| failure.message),
                }
            }
        }
        Err(Failure::blocked(format!("from {session}: {cause}")))
    }

    pub(super) async fn remove(&self, etcd: &Etcd, member: &EtcdMember) -> Result<(), Failure> {
        let alone = || Failure::blocked(format!("etcd has no healthy member besides {member}"));
        let successor = etcd.sound().find(|other| other.id != member.id).ok_or_else(alone)?;
        let url = successor.client_url.as_ref().ok_or_else(alone)?;
        let mut session = self.log_in(&etcd.seen_from).await?;
        let mut post = async |url: String, body: Value| {
            let answer = call(&mut session, &[(url, Some(body))], CHANGE_SECONDS).await?.pop();
            Ok::<_, Failure>(answer.and_then(Result::err))
        };
        let leads = etcd.sound().any(|other| other.leader == Some(member.id));
        if let Some(own) = member.client_url.as_ref().filter(|_| leads && member.is_sound()) {
            let target = json!({"targetID": successor.id.to_string()});
            let transfer = format!("{own}/v3/maintenance/transfer-leadership");
            if let Some(cause) = post(transfer, target).await? {
                let message = format!("{member} did not transfer its leadership: {cause}");
                return Err(Failure::try_later(message));
            }
        }
        let id = json!({"ID": member.id.to_string()});
        match post(format!("{url}/v3/cluster/member/remove"), id).await? {
            // etcd also refuses for a few seconds after any member has connected.
            Some(cause) if !cause.message.contains("member not found") => {
                Err(Failure::try_later(format!("etcd did not remove {member}: {cause}")))
            }
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_that_came_back_empty_is_not_taken_for_healthy() {
        let listed =
            json!({"ID": "18446744073709551615", "name": "a", "peerURLs": ["https://a:2380"]});
        let (member, list) = (member(&listed).unwrap(), json!({"header": {"cluster_id": "1"}}));
        let from = |cluster: &str| {
            let status = json!({"header": {"cluster_id": cluster, "member_id": listed["ID"]}});
            health(&member, &list, &Ok(status), &Ok(json!({"health": "true"})))
        };
        assert_eq!([from("1"), from("2")], [MemberHealth::Healthy, MemberHealth::Replaced]);
    }

    #[test]
    fn what_etcd_lists_can_add_nothing_to_a_call() {
        assert!(is_url("https://[fd00::1]:2379"));
        for text in [
            "http://a:1",
            "https://a:1 {}",
            "https://a:1\nhttps://b",
            "https://a/v3/kv/put?",
            "https://",
        ] {
            assert!(!is_url(text), "{text}");
        }
    }
}
