//! Control-plane and etcd hosts in the inventory, where their order matters.

use poolkeeper_ansible::kubespray::{CONTROL_PLANE, Cluster, ETCD, NODES, literal};
use poolkeeper_ansible::{Editor, Error, Vars};
use poolkeeper_model::{Failure, NodeSpec, Role, keys};

use super::refusal;

const MEMBER_NAME: &str = "etcd_member_name";
/// A group that holds a host, and so keeps its variables, while it is moved between groups.
const TEMPORARY_GROUP: &str = "poolkeeper_moving";

/// Kubespray's groups for such a node. The first is its pool's parent.
pub(super) fn groups_for(cluster: Cluster, node: &NodeSpec) -> Vec<&'static str> {
    match node.role {
        Role::Worker | Role::Infra => vec![NODES],
        // With a kubelet it is a Node, which can be proven, drained and watched like any other.
        Role::Etcd => vec![ETCD, NODES],
        Role::ControlPlane => {
            let members = cluster.hosts_in(ETCD);
            let is_stacked =
                cluster.hosts_in(CONTROL_PLANE).iter().any(|host| members.contains(host));
            let takes_pods =
                node.taints.iter().all(|taint| taint.key != keys::role_label(node.role));
            let groups =
                [Some(CONTROL_PLANE), is_stacked.then_some(ETCD), takes_pods.then_some(NODES)];
            groups.into_iter().flatten().collect()
        }
    }
}

fn name_member(editor: &mut Editor, host: &str, name: &str) -> Result<(), Failure> {
    let vars = Vars::from_iter([(MEMBER_NAME.into(), name.into())]);
    editor.set_host_vars(host, &vars).map_err(refusal)
}

/// By default a member is named after its place in the group, which a removal or a move changes.
pub(super) fn pin_member_names(editor: &mut Editor) -> Result<(), Failure> {
    let hosts: Vec<String> =
        Cluster(editor.inventory()).hosts_in(ETCD).into_iter().map(Into::into).collect();
    for (place, host) in (1..).zip(&hosts) {
        let vars = Cluster(editor.inventory()).member(host).map_err(refusal)?.vars;
        if !vars.contains_key(MEMBER_NAME) {
            name_member(editor, host, &format!("etcd{place}"))?;
        }
    }
    Ok(())
}

fn first_in(editor: &Editor, host: &str) -> Option<&'static str> {
    let cluster = Cluster(editor.inventory());
    [CONTROL_PLANE, ETCD].into_iter().find(|group| cluster.hosts_in(group).first() == Some(&host))
}

/// Where the others are all further down among a group's children, lists one in the group itself.
fn put_another_first(editor: &mut Editor, host: &str) -> Result<(), Error> {
    for group in [CONTROL_PLANE, ETCD] {
        let cluster = Cluster(editor.inventory());
        if let [first, second, ..] = cluster.hosts_in(group)[..]
            && first == host
        {
            let (second, group) = (second.to_owned(), cluster.own_name(group).to_owned());
            editor.add_host(&second, &[&group], &Vars::new())?;
        }
    }
    Ok(())
}

/// Readies the entry of a host that is about to join. In first place, Kubespray would make it a
/// cluster of its own, with a new CA.
pub(super) fn prepare_entry(
    editor: &mut Editor,
    host: &str,
    pool_group: &str,
) -> Result<(), Failure> {
    if Cluster(editor.inventory()).hosts_in(ETCD).contains(&host) {
        // While it joins, Kubespray calls the others etcd1, etcd2 and so on, whatever their names.
        let vars = Cluster(editor.inventory()).member(host).map_err(refusal)?.vars;
        if literal(&vars, &[MEMBER_NAME]).as_deref() != Some(host) {
            name_member(editor, host, host)?;
        }
    }
    if first_in(editor, host).is_none() {
        return Ok(());
    }
    pin_member_names(editor)?;
    let own: Vec<String> =
        editor.inventory().own_groups_of(host).into_iter().map(Into::into).collect();
    let ordered = |editor: &Editor, group: &str| {
        let above = editor.inventory().ancestors_of(group);
        [CONTROL_PLANE, "kube-master", ETCD]
            .iter()
            .any(|name| *name == group || above.contains(name))
    };
    let own: Vec<&str> =
        own.iter().map(String::as_str).filter(|group| ordered(editor, group)).collect();
    // A group's own hosts come before those of its children, so it may have to join the pool's.
    let pools: Vec<&str> =
        [pool_group].into_iter().filter(|group| editor.inventory().has_group(group)).collect();
    for (groups, needs_leader) in [(&own, false), (&pools, false), (&pools, true)] {
        let mut trial = editor.clone();
        let moved = (trial.add_host(host, &[TEMPORARY_GROUP], &Vars::new()))
            .and_then(|()| trial.remove_host_from(host, &own))
            .and_then(|()| trial.add_host(host, groups, &Vars::new()))
            .and_then(|()| trial.remove_host_from(host, &[TEMPORARY_GROUP]))
            .and_then(|()| if needs_leader { put_another_first(&mut trial, host) } else { Ok(()) });
        let is_in =
            |editor: &Editor, group| Cluster(editor.inventory()).hosts_in(group).contains(&host);
        let stays = [CONTROL_PLANE, ETCD]
            .into_iter()
            .all(|group| is_in(editor, group) == is_in(&trial, group));
        if moved.is_ok() && stays && first_in(&trial, host).is_none() {
            *editor = trial;
            return Ok(());
        }
    }
    Err(Failure::blocked(format!(
        "{host} is first in the inventory's group {}, where Kubespray would start a new cluster on \
         it; put a healthy host before it, and run: poolkeeper apply",
        first_in(editor, host).unwrap_or(CONTROL_PLANE)
    )))
}

#[cfg(test)]
mod tests {
    use poolkeeper_ansible::Dialect;

    use super::*;

    #[test]
    fn a_rebuilt_host_is_never_first_and_no_member_changes_its_name() {
        let layouts = [
            (
                "a.ini",
                "[kube_control_plane]\ncp1 ip=10.0.0.1\ncp2\ncp3\n[etcd:children]\nkube_control_plane\n",
            ),
            ("b.ini", "cp1 ip=10.0.0.1\n[kube-master]\ncp1\ncp2\ncp3\n[etcd]\ncp1\ncp2\ncp3\n"),
            (
                "c.ini",
                "[kube_control_plane]\ncp1 ip=10.0.0.1\n[kube_control_plane:children]\npool_cp\n\
                 [pool_cp]\ncp2\ncp3\n[etcd:children]\nkube_control_plane\n",
            ),
            (
                "d.yml",
                "all:\n  hosts:\n    cp1:\n      ip: 10.0.0.1\n  children:\n    kube_control_plane:\n      \
                 hosts:\n        cp1:\n        cp2:\n        cp3:\n    etcd:\n      hosts:\n        cp1:\n        \
                 cp2:\n        cp3:\n",
            ),
        ];
        for (name, text) in layouts {
            let folder = tempfile::tempdir().unwrap();
            std::fs::write(folder.path().join(name), text).unwrap();
            let mut editor = Editor::open(&folder.path().join(name), Dialect::Kubespray).unwrap();
            prepare_entry(&mut editor, "cp1", "pool_cp").unwrap();
            let cluster = Cluster(editor.inventory());
            for group in [CONTROL_PLANE, ETCD] {
                assert_eq!(cluster.hosts_in(group), ["cp2", "cp3", "cp1"], "{name}");
            }
            let var = |host, name| literal(&cluster.member(host).unwrap().vars, &[name]).unwrap();
            assert_eq!(
                ["cp1", "cp2", "cp3"].map(|host| var(host, MEMBER_NAME)),
                ["cp1", "etcd2", "etcd3"]
            );
            assert_eq!(var("cp1", "ip"), "10.0.0.1");
            assert!(!editor.inventory().has_group(TEMPORARY_GROUP));
        }
    }

    #[test]
    fn a_new_etcd_host_comes_after_members_that_are_in_deeper_groups() {
        let text = "[etcd:children]\nkube_control_plane\npool_etcd\n[kube_control_plane:children]\npool_cp\n\
                    [pool_cp]\ncp1\ncp2\n[pool_etcd]\nnew\n";
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("a.ini"), text).unwrap();
        let mut editor = Editor::open(&folder.path().join("a.ini"), Dialect::Kubespray).unwrap();
        prepare_entry(&mut editor, "new", "pool_etcd").unwrap();
        assert_eq!(Cluster(editor.inventory()).hosts_in(ETCD), ["cp1", "new", "cp2"]);
    }

    #[test]
    fn the_only_host_cannot_be_rebuilt() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("a.ini"), "[kube_control_plane]\ncp1\n").unwrap();
        let mut editor = Editor::open(&folder.path().join("a.ini"), Dialect::Kubespray).unwrap();
        assert!(
            prepare_entry(&mut editor, "cp1", "pool_cp").unwrap_err().message.contains("is first")
        );
    }
}
