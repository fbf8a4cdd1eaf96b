//! The commands that steer a roll which has begun.

use clap::Args;
use poolkeeper_model::{NodePool, Strategy};
use poolkeeper_planner::{Roll, Scope};

use super::Global;
use crate::change::{ChangeFlags, Intent, LossFlags, carry_out, pools};
use crate::error::{Error, Result};
use crate::session::Session;

#[derive(Args)]
pub struct Steer {
    /// The pool
    name: String,
    #[command(flatten)]
    flags: ChangeFlags,
    #[command(flatten)]
    losses: LossFlags,
}

impl Steer {
    pub async fn promote(self, global: &Global) -> Result {
        self.steer(global, |session, pool| {
            let roll = Roll::in_pool(&session.snapshot, pool).filter(|roll| !roll.old.is_empty());
            let name = pool.name().to_owned();
            let began = match roll.map(|roll| (roll.soak_began(), roll.strategy)) {
                // What is left of a promoted roll, if anything, is finished.
                None if pool.spec.roll.promoted_at.is_some() => return Ok(()),
                None => return Err(format!("the pool {name} is not being rolled, so there is nothing to promote")),
                Some((Some(began), _)) => began,
                Some((None, Strategy::BlueGreen)) if pool.hold().is_none() => {
                    return Err(format!(
                        "the roll of {name} has not reached its soak; to take it there, run: poolkeeper pool roll {name}"
                    ));
                }
                Some(_) => return Err(format!("the roll of {name} has no soak to end; to go on, run: poolkeeper apply")),
            };
            (pool.spec.roll.promoted_at, pool.spec.roll.paused) = (Some(began), false);
            Ok(())
        })
        .await
    }

    pub async fn rollback(self, global: &Global) -> Result {
        self.steer(global, |session, pool| {
            if pool.hold().is_none() {
                let roll = Roll::in_pool(&session.snapshot, pool);
                let hold = roll.map_or(Err("it is not being rolled".into()), |roll| roll.rejection());
                pool.spec.roll.hold = Some(hold.map_err(|cause| {
                    format!(
                        "the pool {0} cannot be rolled back: {cause}; to return to an earlier version, \
                         image or flavor, name it with: poolkeeper pool roll {0}",
                        pool.name()
                    )
                })?);
            }
            (pool.spec.roll.promoted_at, pool.spec.roll.paused) = (None, false);
            Ok(())
        })
        .await
    }

    pub async fn resume(self, global: &Global) -> Result {
        self.steer(global, |_, pool| {
            pool.spec.roll.paused = false;
            Ok(())
        })
        .await
    }

    pub async fn pause(self, global: &Global) -> Result {
        let session = global.session().await?;
        let mut pool = session.pool(&self.name)?.clone();
        pools::check_active(&pool)?;
        pool.spec.roll.paused = true;
        // About no machine, so that it neither takes up the roll's work nor waits for it.
        let scope = Scope::Machine { pool: self.name, name: String::new() };
        carry_out(session, Intent { scope, ..Intent::for_pool(pool) }, &self.flags, global.output)
            .await
    }

    async fn steer(
        self,
        global: &Global,
        change: impl FnOnce(&Session, &mut NodePool) -> std::result::Result<(), String>,
    ) -> Result {
        let session = global.session().await?;
        let mut pool = session.pool(&self.name)?.clone();
        pools::check_active(&pool)?;
        change(&session, &mut pool).map_err(Error::usage)?;
        carry_out(
            session,
            Intent::for_pool(pool).accepting(self.losses),
            &self.flags,
            global.output,
        )
        .await
    }
}
