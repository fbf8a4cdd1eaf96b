//! What the random clusters of the sandbox do not reach.

use std::sync::Arc;

use poolkeeper_model::workloads::{
    Budget, Ending, Health, Needs, Pod, PodTerm, Selector, Spread, Tie,
};
use poolkeeper_model::{KubeletSettings, Labels, Node, Readiness, keys};

use super::course::Wave;
use super::newcomers::{Newcomer, Size};
use super::*;

fn labels(pairs: &[(&str, &str)]) -> Labels {
    pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect()
}

pub(super) fn cpu(millis: i64) -> Needs {
    Needs { requests: [("cpu".into(), millis)].into(), ..Needs::default() }
}

fn on_hosts(app: &str) -> PodTerm {
    PodTerm {
        selector: Some(Selector { match_labels: labels(&[("app", app)]), ..Selector::default() }),
        namespaces: vec!["shop".into()],
        namespace_selector: None,
        topology_key: keys::HOSTNAME.into(),
    }
}

/// Removes the nodes at once.
pub(super) fn removal(pool: &str, nodes: &[&str]) -> Course {
    let names: Vec<String> = nodes.iter().map(|&node| node.into()).collect();
    let departure = |node: &String| Departure {
        node: node.clone(),
        ending: Ending::Removed,
        ..Departure::default()
    };
    Course {
        pool: pool.into(),
        departures: names.iter().map(departure).collect(),
        waves: vec![Wave {
            closes: names.clone(),
            drains: names.clone(),
            removes: names,
            ..Wave::default()
        }],
        ..Course::default()
    }
}

/// Gives each node's place to one like it.
pub(super) fn replacement(pool: &str, nodes: &[&str], guessed_labels: &Labels) -> Course {
    let mut course = removal(pool, nodes);
    let newcomer = |&old: &&str| Newcomer {
        name: format!("new-{old}"),
        labels: labels(&[(keys::HOSTNAME, &format!("new-{old}"))]),
        guessed_labels: guessed_labels.clone(),
        taints: Vec::new(),
        model: Some(old.into()),
        size: Size::Sibling(old.into()),
        kubelet: Default::default(),
        sibling: None,
        drops_max_pods: false,
    };
    course.newcomers = nodes.iter().map(newcomer).collect();
    course.waves[0].opens = course.newcomers.iter().map(|newcomer| newcomer.name.clone()).collect();
    course.waves[0].is_roll = true;
    course
}

#[derive(Default)]
pub(super) struct Scene {
    snapshot: Snapshot,
    pub workloads: Workloads,
}

impl Scene {
    pub fn with(nodes: &[(&str, i64)]) -> Self {
        let mut scene = Self::default();
        for &(name, millis) in nodes {
            let labels = labels(&[(keys::HOSTNAME, name)]);
            let node =
                Node { name: name.into(), labels, readiness: Readiness::Ready, ..Node::default() };
            scene.snapshot.nodes.insert(name.into(), node.into());
            let room = [("cpu".into(), millis), ("pods".into(), 110)];
            scene.workloads.allocatable.insert(name.into(), room.into());
        }
        scene
    }

    pub fn pod(&mut self, app: &str, node: &str, needs: impl Into<Arc<Needs>>) -> &mut Pod {
        let pods = &mut self.workloads.pods;
        pods.push(Pod {
            namespace: "shop".into(),
            name: format!("{app}-{}", pods.len()),
            node: Some(node.into()),
            labels: labels(&[("app", app)]).into(),
            owner: Some(app.into()),
            workload: format!("Deployment shop/{app}"),
            needs: needs.into(),
            ..Pod::default()
        });
        pods.last_mut().unwrap()
    }

    pub fn budget(&mut self, needed: u32, expected: u32) -> Vec<usize> {
        let budgets = &mut self.workloads.budgets;
        budgets.push(Budget { name: "shop/budget".into(), needed, expected, ..Budget::default() });
        vec![budgets.len() - 1]
    }

    /// "pool severity kind", without repeats.
    pub fn forecast_for(&self, courses: &[Course]) -> Vec<String> {
        self.forecast_beside(courses, &[])
    }

    fn forecast_beside(&self, courses: &[Course], under_way: &[Course]) -> Vec<String> {
        let reports = forecast(&self.snapshot, &self.workloads, courses, under_way).into_iter();
        let lines = reports.map(|report| {
            format!("{} {} {}", report.pool.unwrap(), report.finding.severity, report.finding.kind)
        });
        Vec::from_iter(lines.collect::<BTreeSet<_>>())
    }
}

#[test]
fn a_fit_that_the_scheduler_can_spoil_is_a_warning() {
    let forecast_for = |room| {
        let mut scene = Scene::with(&[("old", 4000), ("a", room), ("b", 1000)]);
        scene.pod("large", "old", cpu(1500));
        scene.pod("small", "old", cpu(800));
        scene.forecast_for(&[removal("web", &["old"])])
    };
    assert_eq!(forecast_for(2300), [""; 0]);
    assert_eq!(forecast_for(2000), ["web warning will-not-fit"]);
    assert_eq!(forecast_for(1400), ["web blocker will-not-fit"]);
}

#[test]
fn pods_that_can_run_nowhere_else_must_fit_under_new_kubelet_settings() {
    let blocks = |entries: &str, edit: fn(&mut Pod)| {
        let mut scene = Scene::with(&[("a", 2000), ("b", 2000)]);
        Arc::make_mut(scene.snapshot.nodes.get_mut("a").unwrap()).capacity.cpu_millis = 2000;
        (0..9).for_each(|_| edit(scene.pod("agent", "a", cpu(100))));
        let mut course = removal("web", &["a"]);
        course.waves[0].reopens = std::mem::take(&mut course.waves[0].removes);
        course.departures[0] = Departure {
            node: "a".into(),
            is_maintained: true,
            settings: Some((Default::default(), KubeletSettings::from_entries(entries).unwrap())),
            ..Departure::default()
        };
        scene.forecast_for(&[course]).contains(&"web blocker will-not-fit".into())
    };
    let bound: [fn(&mut Pod); 3] = [
        |pod| pod.tie = Tie::Daemon,
        |pod| pod.tie = Tie::Static,
        |pod| pod.pinned_by = Some("data".into()),
    ];
    let settings = ["kubeReserved.cpu=1100m", "kubeReserved.cpu=1101m", "maxPods=9", "maxPods=8"];
    for edit in bound {
        assert_eq!(settings.map(|entries| blocks(entries, edit)), [false, true, false, true]);
    }
    assert!(!blocks("maxPods=8", |_| ()));
    assert!(!blocks("maxPods=8", |pod| {
        pod.tie = Tie::Daemon;
        Arc::make_mut(&mut pod.needs).placement.node_selector = labels(&[("pool", "former")]);
    }));
}

#[test]
fn a_pending_pod_that_is_allowed_still_holds_up_its_budget() {
    let mut scene = Scene::with(&[("old", 4000)]);
    let budgets = scene.budget(1, 2);
    scene.pod("web", "old", cpu(1)).budgets = budgets.clone();
    scene.pod("web", "old", cpu(1)).budgets = budgets;
    let mut course = removal("web", &["old"]);
    course.accepted.kinds.allow_pending_pods = true;
    assert_eq!(
        scene.forecast_for(&[course]),
        ["web blocker budget-blocks", "web warning will-not-fit"]
    );
}

#[test]
fn a_pending_sibling_that_the_cordon_lets_in_makes_up_for_the_evicted_pod() {
    let mut scene = Scene::with(&[("old", 1000), ("other", 1000)]);
    let term = PodTerm { topology_key: "zone".into(), ..on_hosts("web") };
    let one_to_a_zone =
        Spread { term, max_skew: 1, min_domains: 2, honours_taints: true, ..Spread::default() };
    let needs = Arc::new(Needs { spread: vec![one_to_a_zone], ..cpu(1) });
    for node in scene.snapshot.nodes.values_mut() {
        Arc::make_mut(node).labels.insert("zone".into(), "a".into());
    }
    scene.pod("web", "old", needs.clone());
    let pending = scene.pod("web", "old", needs);
    (pending.node, pending.health) = (None, Health::Homeless);
    assert_eq!(scene.forecast_for(&[removal("web", &["old"])]), [""; 0]);
}

#[test]
fn a_pending_sibling_that_takes_the_new_node_makes_up_for_a_serving_pod_only_by_chance() {
    let forecast_for = |health| {
        let mut scene = Scene::with(&[("old", 1000)]);
        scene.pod("web", "old", cpu(800)).health = health;
        let pending = scene.pod("web", "old", cpu(800));
        (pending.node, pending.health) = (None, Health::Homeless);
        scene.forecast_for(&[replacement("web", &["old"], &Labels::new())])
    };
    assert_eq!(forecast_for(Health::Failing), [""; 0]);
    assert_eq!(forecast_for(Health::Ready), ["web warning will-not-fit"]);
}

#[test]
fn an_unready_pod_goes_by_its_budgets_policy_and_its_prospects() {
    let forecast_for = |health, frees_unhealthy, is_down| {
        let mut scene = Scene::with(&[("old", 1000), ("other", 1000)]);
        let budgets = scene.budget(2, 3);
        scene.workloads.budgets[0].frees_unhealthy = frees_unhealthy;
        for (node, health) in [("old", health), ("other", health), ("other", Health::Ready)] {
            let pod = scene.pod("web", node, cpu(1));
            (pod.health, pod.budgets) = (health, budgets.clone());
        }
        let mut course = removal("web", &["old"]);
        course.departures[0].is_down = is_down;
        scene.forecast_for(&[course])
    };
    assert_eq!(forecast_for(Health::Failing, false, false), ["web blocker budget-blocks"]);
    assert_eq!(forecast_for(Health::Failing, true, false), [""; 0]);
    assert_eq!(forecast_for(Health::Starting, false, false), ["web warning budget-blocks"]);
    assert_eq!(forecast_for(Health::Homeless, false, true), ["web warning budget-blocks"]);
}

#[test]
fn a_pod_may_preempt_unless_its_policy_says_no() {
    let forecast_for = |never_preempts| {
        let mut scene = Scene::with(&[("old", 1000), ("other", 1000)]);
        scene.pod("filler", "other", cpu(900));
        scene.pod("dns", "old", Needs { priority: 10, never_preempts, ..cpu(500) });
        scene.forecast_for(&[removal("web", &["old"])])
    };
    assert_eq!(forecast_for(false), ["web warning will-not-fit"]);
    assert_eq!(forecast_for(true), ["web blocker will-not-fit"]);
}

#[test]
fn a_pod_of_another_namespace_repels_by_its_namespace_selector() {
    let forecast_for = |team| {
        let mut scene = Scene::with(&[("old", 1000), ("other", 1000)]);
        scene.workloads.namespaces.insert("shop".into(), labels(&[("team", "sales")]));
        scene.pod("web", "old", cpu(1));
        let selector = Selector { match_labels: labels(&[("team", team)]), ..Selector::default() };
        let term =
            PodTerm { namespaces: vec![], namespace_selector: Some(selector), ..on_hosts("web") };
        scene.pod("vault", "other", Needs { anti_affinity: vec![term], ..cpu(1) }).namespace =
            "bank".into();
        scene.forecast_for(&[removal("web", &["old"])])
    };
    assert_eq!(forecast_for("sales"), ["web blocker will-not-fit"]);
    assert_eq!(forecast_for("legal"), [""; 0]);
}

#[test]
fn a_label_that_the_pool_does_not_set_is_not_counted_on() {
    let (mut scene, ssd) = (Scene::with(&[("old", 1000)]), labels(&[("disk", "ssd")]));
    let mut needs = cpu(1);
    needs.placement.node_selector = ssd.clone();
    scene.pod("db", "old", needs);
    assert_eq!(scene.forecast_for(&[replacement("db", &["old"], &ssd)]), ["db warning unknown"]);
}

#[test]
fn pools_that_leave_together_do_not_count_on_each_others_room() {
    let mut scene = Scene::with(&[("a", 1000), ("b", 1000)]);
    scene.pod("web", "a", cpu(500));
    let courses = [removal("one", &["a"]), removal("two", &["b"])];
    assert_eq!(scene.forecast_for(&courses[..1]), [""; 0]);
    assert_eq!(scene.forecast_for(&courses), ["one blocker will-not-fit"]);
}

#[test]
fn of_two_pools_that_compete_for_the_last_place_one_waits() {
    let mut scene = Scene::with(&[("a", 1000), ("b", 1000), ("last", 1000)]);
    scene.pod("web", "a", cpu(800));
    scene.pod("api", "b", cpu(800));
    let found = scene.forecast_for(&[removal("one", &["a"]), removal("two", &["b"])]);
    assert!(matches!(&found[..], [only] if only.ends_with(" blocker will-not-fit")), "{found:?}");
}

#[test]
fn a_plan_answers_for_what_it_does_to_a_change_under_way_and_for_nothing_else() {
    let forecast_for = |asked| {
        let mut scene = Scene::with(&[("theirs", 2000), ("ours", 1000)]);
        scene.pod("web", "theirs", cpu(asked));
        scene.forecast_beside(&[removal("own", &["ours"])], &[removal("other", &["theirs"])])
    };
    assert_eq!(forecast_for(500), ["own blocker will-not-fit"]);
    assert_eq!(forecast_for(1500), [""; 0]);
}

#[test]
fn a_plan_answers_for_taking_the_room_that_an_earlier_decision_needs() {
    let forecast_for = |asked| {
        let mut scene = Scene::with(&[("decided", 2000), ("new", 1000)]);
        scene.pod("web", "decided", cpu(asked));
        let mut course = removal("own", &["decided", "new"]);
        course.departures[0].is_settled = true;
        scene.forecast_for(&[course])
    };
    assert_eq!(forecast_for(500), ["own blocker will-not-fit"]);
    assert_eq!(forecast_for(1500), ["own warning will-not-fit"]);
}

#[test]
fn the_largest_cluster_is_rolled_whole() {
    const NODES: usize = 5000;
    const REPLICAS: usize = 50;
    let names: Vec<String> = (0..NODES).map(|number| format!("node-{number}")).collect();
    let names: Vec<&str> = names.iter().map(String::as_str).collect();
    let mut scene = Scene::with(&Vec::from_iter(names.iter().map(|&name| (name, 4000))));
    for number in 0..100_000 / REPLICAS {
        let (app, mut needs) = (format!("app{number}"), cpu(150));
        let term = on_hosts(&app);
        match number % 4 {
            0 => needs.anti_affinity.push(term),
            1 => needs.spread.push(Spread { term, max_skew: 1, ..Spread::default() }),
            _ => {}
        }
        let (needs, budgets) =
            (Arc::new(needs), scene.budget(REPLICAS as u32 - 1, REPLICAS as u32));
        for replica in 0..REPLICAS {
            let node = names[(number * REPLICAS + replica) % NODES];
            scene.pod(&app, node, needs.clone()).budgets = budgets.clone();
        }
    }
    assert_eq!(scene.forecast_for(&[replacement("web", &names, &Labels::new())]), [""; 0]);
}
