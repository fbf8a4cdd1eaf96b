//! The intent of each change that both a command and the server can ask for.

use poolkeeper_model::{
    Effect, Lifecycle, MachineState, NodePool, PoolEdit, RollIntent, RollRequest, Snapshot,
    Steering, Strategy, Taint, keys, names,
};
use poolkeeper_planner::{Roll, Scope};

use super::{Intent, pools};
use crate::error::{Error, Result};
use crate::session::Session;

pub async fn create(session: &mut Session, mut written: NodePool) -> Result<Intent> {
    let spec = &mut written.spec;
    if spec.role.holds_quorum() && spec.taints.is_empty() {
        let key = keys::role_label(spec.role);
        spec.taints.push(Taint { key, value: String::new(), effect: Effect::NoSchedule });
    }
    session
        .observe(pools::provider_to_grow(&session.snapshot, &written).into_iter().collect())
        .await;

    let pool = pools::complete(&session.snapshot, &written);
    // The same command again is fine: it finishes what the first began.
    if let Some(old) = session.snapshot.pools.get(pool.name()).filter(|old| old.spec != pool.spec) {
        pools::check_active(old)?;
        return Err(Error::usage(format!(
            "the pool {0} exists already, with other settings; change it with `poolkeeper pool scale {0} SIZE` \
             or `poolkeeper pool update {0}`",
            pool.name()
        )));
    }
    pools::check(pools::problems(&session.snapshot, &pool))?;
    Ok(Intent::for_pool(pool))
}

pub fn update(session: &Session, name: &str, edit: PoolEdit) -> Result<Intent> {
    let mut pool = session.pool(name)?.clone();
    pools::check_active(&pool)?;
    edit.apply(&mut pool.spec);
    pools::set_evenness(&session.snapshot, &mut pool, false);
    pools::check(pools::problems(&session.snapshot, &pool))?;
    Ok(Intent::for_pool(pool))
}

/// The nodes in `remove` are among those that go.
pub fn scale(
    session: &Session,
    name: &str,
    size: u32,
    mut remove: Vec<String>,
    allow_even: bool,
) -> Result<Intent> {
    let mut pool = session.pool(name)?.clone();
    (pool.spec.size, pool.spec.lifecycle) = (Some(size), Lifecycle::Active);
    pools::set_evenness(&session.snapshot, &mut pool, allow_even);
    pools::check(pools::problems(&session.snapshot, &pool))?;

    remove.sort();
    remove.dedup();
    let mut left = session.snapshot.staying(name);
    for node in &remove {
        let (machine, home) = session.machine(node)?;
        if home.name() != name {
            return Err(Error::usage(format!(
                "{node} is in the pool {}, not in {name}; see: poolkeeper node list",
                home.name()
            )));
        }
        left -= u32::from(!machine.is_leaving());
    }
    if !remove.is_empty() && size > left {
        return Err(Error::usage(format!(
            "without {} the pool has {}, fewer than {size}; name fewer nodes, or scale to {left}",
            remove.join(" and "),
            names::count(left as usize, "node")
        )));
    }
    let machines = remove.into_iter().map(|name| (name, MachineState::Removed)).collect();
    Ok(Intent { machines, ..Intent::for_pool(pool) })
}

pub fn delete(session: &Session, name: &str) -> Result<Intent> {
    let mut pool = session.pool(name)?.clone();
    pool.spec.lifecycle = Lifecycle::Deleting;
    pools::check(pool.problems())?;
    Ok(Intent::for_pool(pool))
}

pub async fn replace(session: &mut Session, node: &str) -> Result<Intent> {
    let (machine, pool) = session.machine(node)?;
    if machine.is_leaving() && !machine.spec.replace {
        return Err(Error::usage(format!(
            "{0} is being removed; to finish that, run: poolkeeper node remove {0}",
            node
        )));
    }
    let pool = pools::replaceable(&session.snapshot, pool)?;
    let provider = session.snapshot.site.provider_for(pool.spec.provider.as_deref());
    let provider = provider.map(|(name, _)| name.to_owned()).map_err(Error::usage)?;
    session.observe([provider].into()).await;
    Ok(Intent { replaced: vec![(node.to_owned(), None)], ..Intent::for_pool(pool) })
}

pub async fn roll(session: &mut Session, name: &str, request: RollRequest) -> Result<Intent> {
    let mut pool = pools::replaceable(&session.snapshot, session.pool(name)?)?;
    if pool.spec.role.holds_quorum() {
        return Err(Error::usage(format!(
            "a roll does not replace {} hosts; upgrade them in place, with kubeadm or Kubespray, or \
                 replace each with: poolkeeper node replace",
            pool.spec.role
        )));
    }
    if request.version.is_some() || request.flavor.is_some() || request.image.is_some() {
        pool = pool.without_rejected();
    }
    let spec = &mut pool.spec;
    spec.version = request.version.or(spec.version);
    spec.machine.flavor = request.flavor.or(spec.machine.flavor.take());
    spec.machine.image = request.image.or(spec.machine.image.take());
    let rollout = &mut spec.rollout;
    (rollout.strategy, rollout.soak) =
        (request.strategy.or(rollout.strategy), request.soak.or(rollout.soak));
    rollout.max_surge = request.max_surge.or(rollout.max_surge.take());
    rollout.max_unavailable = request.max_unavailable.or(rollout.max_unavailable.take());
    spec.roll = RollIntent { promoted_at: spec.roll.promoted_at, ..RollIntent::default() };

    let provider = session.snapshot.site.provider_for(pool.spec.provider.as_deref());
    let provider = provider.ok().map(|(name, _)| name.to_owned());
    session.observe(provider.into_iter().collect()).await;
    let snapshot = &session.snapshot;
    pools::check(pools::problems(snapshot, &pool))?;
    let imported = snapshot.machines_of(name).filter(|machine| {
        machine.spec.external
            && !machine.is_leaving()
            && pool.differs_from(machine, snapshot.node_of(machine))
    });
    let replaced =
        imported.map(|machine| (machine.name().to_owned(), Some(pool.asked()))).collect();
    Ok(Intent { replaced, ..Intent::for_pool(pool) })
}

pub fn steer(session: &Session, name: &str, steering: Steering) -> Result<Intent> {
    let mut pool = session.pool(name)?.clone();
    pools::check_active(&pool)?;
    let scope = match steering {
        // About no machine, so that it neither takes up the roll's work nor waits for it.
        Steering::Pause => Scope::Machine { pool: name.to_owned(), name: String::new() },
        _ => Scope::pool(name),
    };
    match steering {
        Steering::Promote => promote(&session.snapshot, &mut pool).map_err(Error::usage)?,
        Steering::Rollback => roll_back(&session.snapshot, &mut pool).map_err(Error::usage)?,
        Steering::Pause | Steering::Resume => pool.spec.roll.paused = steering == Steering::Pause,
    }
    Ok(Intent { scope, ..Intent::for_pool(pool) })
}

fn promote(snapshot: &Snapshot, pool: &mut NodePool) -> std::result::Result<(), String> {
    let roll = Roll::in_pool(snapshot, pool).filter(|roll| !roll.old.is_empty());
    let name = pool.name().to_owned();
    let began = match roll.map(|roll| (roll.soak_began(), roll.strategy)) {
        // What is left of a promoted roll, if anything, is finished.
        None if pool.spec.roll.promoted_at.is_some() => return Ok(()),
        None => {
            return Err(format!(
                "the pool {name} is not being rolled, so there is nothing to promote"
            ));
        }
        Some((Some(began), _)) => began,
        Some((None, Strategy::BlueGreen)) if pool.hold().is_none() => {
            return Err(format!(
                "the roll of {name} has not reached its soak; to take it there, run: poolkeeper pool roll {name}"
            ));
        }
        Some(_) => {
            return Err(format!(
                "the roll of {name} has no soak to end; to go on, run: poolkeeper apply"
            ));
        }
    };
    (pool.spec.roll.promoted_at, pool.spec.roll.paused) = (Some(began), false);
    Ok(())
}

fn roll_back(snapshot: &Snapshot, pool: &mut NodePool) -> std::result::Result<(), String> {
    if pool.hold().is_none() {
        let roll = Roll::in_pool(snapshot, pool);
        let hold = roll.map_or(Err("it is not being rolled".into()), |roll| roll.rejection());
        pool.spec.roll.hold = Some(hold.map_err(|cause| {
            format!(
                "the pool {0} cannot be rolled back: {cause}; to return to an earlier version, image or \
                 flavor, name it with: poolkeeper pool roll {0}",
                pool.name()
            )
        })?);
    }
    (pool.spec.roll.promoted_at, pool.spec.roll.paused) = (None, false);
    Ok(())
}
