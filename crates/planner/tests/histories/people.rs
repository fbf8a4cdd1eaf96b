//! What operators ask for, and what others do behind poolkeeper's back.

use poolkeeper_model::{Lifecycle, MachineState, PoolSpec, Readiness, keys};
use poolkeeper_planner::{Scope, unsafe_to_release};
use rand::RngExt;
use rand::seq::{IndexedRandom, IteratorRandom};

use crate::world::World;

impl World {
    /// Writes what one command would, and returns what that command is about.
    pub fn write_some_intent(&mut self) -> Scope {
        let pool = *["web", "web", "gpu", keys::DEFAULT_WORKER].choose(&mut self.rng).unwrap();
        let size = self.rng.random_range(0..=4);
        match self.snapshot.pools.get(pool).map(|pool| pool.spec.lifecycle) {
            Some(Lifecycle::Active) => {}
            Some(_) => return Scope::Everything,
            None => {
                self.note(format!("> pool create {pool} --size {size}"));
                self.put_pool(pool, PoolSpec { size: Some(size), ..PoolSpec::default() });
                return Scope::pool(pool);
            }
        }
        let node = self
            .snapshot
            .machines_of(pool)
            .map(|machine| machine.name().to_owned())
            .choose(&mut self.rng);
        let removable = pool != keys::DEFAULT_WORKER;
        match (self.rng.random_range(0..12), node) {
            (0, _) if removable => {
                self.note(format!("> pool delete {pool}"));
                self.spec(pool).lifecycle = Lifecycle::Deleting;
            }
            (1, _) if removable && self.can_release(pool) => {
                self.note(format!("> pool release {pool}"));
                self.spec(pool).lifecycle = Lifecycle::Releasing;
            }
            (2, _) => {
                self.note(format!("> pool update {pool} {size}"));
                let spec = self.spec(pool);
                spec.labels = [(format!("key{}", size % 2), size.to_string())].into();
                spec.taints = vec![format!("only{}=x:NoSchedule", size % 2).parse().unwrap()];
            }
            (3..=6, Some(name)) => return self.ask_about(pool, name),
            (7, _) => return Scope::Everything,
            _ => {
                self.note(format!("> pool scale {pool} {size}"));
                self.spec(pool).size = Some(size);
            }
        }
        Scope::pool(pool)
    }

    /// `node drain`, `uncordon` or `remove`, where the command would accept it.
    fn ask_about(&mut self, pool: &str, name: String) -> Scope {
        let (machine, staying) =
            (self.snapshot.machines[&name].clone(), self.snapshot.staying(pool));
        let (has_node, leaving) = (self.snapshot.node_of(&machine).is_some(), machine.is_leaving());
        let size = self.spec(pool).size.unwrap();
        let (state, size) = match self.rng.random_range(0..3) {
            0 if has_node && !leaving => (MachineState::Drained, size),
            1 if machine.can_be_kept() => {
                (MachineState::Active, size.max(staying + u32::from(leaving)))
            }
            _ => (MachineState::Removed, size - u32::from(!leaving && size >= staying)),
        };
        self.note(format!("> node {name} {state:?}"));
        self.ask_for(&name, state);
        self.spec(pool).size = Some(size);
        Scope::Machine { pool: pool.into(), name }
    }

    fn can_release(&self, pool: &str) -> bool {
        self.snapshot.machines_of(pool).all(|m| unsafe_to_release(&self.snapshot, m).is_none())
    }

    /// Returns the machine that was meddled with, if it was one.
    pub fn meddle(&mut self) -> Option<String> {
        let workers = self.snapshot.machines.values().filter(|m| !m.spec.role.holds_quorum());
        let machine = workers.choose(&mut self.rng)?.clone();
        let (name, pool) = (machine.name(), machine.spec.pool.as_str());
        let id = machine.status.provider_id.clone().unwrap_or_default();
        let idle = !self.snapshot.busy.contains_key(name);
        let did = match self.rng.random_range(0..10) {
            0..=2 => {
                self.node(name)?.unschedulable = false;
                "uncordons"
            }
            3 => {
                self.node(name)?.labels.remove("ng");
                "unlabels"
            }
            4 if !self.untouchable.contains(&id) => {
                self.cloud.servers.remove(&id)?;
                if let Some(node) = self.node(name) {
                    node.readiness = Readiness::Unreachable;
                }
                "destroys"
            }
            5 if machine.status.proven_at.is_some() => {
                self.cloud.servers.get_mut(&id)?.mark = None;
                self.untouchable.insert(id);
                "unmarks"
            }
            6 if idle && machine.status.proven_at.is_some() => {
                self.delete_record(name);
                "deletes the record of"
            }
            7 if pool != keys::DEFAULT_WORKER => {
                self.snapshot.pools.remove(pool)?;
                "deletes the NodePool of"
            }
            _ => {
                self.snapshot.pools.get(pool)?;
                self.spec(pool).size = Some(self.rng.random_range(0..=4));
                "resizes the pool of"
            }
        };
        self.note(format!("! someone {did} {name}"));
        Some(name.to_owned())
    }
}
