//! What the joiners that run playbooks share: a [`Runner`] whose runs outlive poolkeeper, and the
//! checks on a host before and after a playbook.

mod batch;
mod entries;
mod files;
mod flow;
mod follow;
mod handle;
mod hosts;
mod runner;
mod settings;
mod spec;

pub(crate) use self::batch::{Batch, PlaybookRequest};
pub(crate) use self::entries::{CONNECTION, Target, check_name, check_unused, host_of};
pub(crate) use self::flow::{Flow, Joins, Leaves, Upgrades, clear_handle};
pub(crate) use self::handle::{Handle, Purpose};
pub(crate) use self::hosts::{Contact, Found, claim, confirm_joined};
pub(crate) use self::runner::{Inspection, Runner};
pub(crate) use self::settings::check_group;
pub use self::settings::{FreeVars, Settings};
pub(crate) use self::spec::{Overlay, Play, Spec};
