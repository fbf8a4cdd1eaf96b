//! The real binary, run as an operator runs it.

#[macro_use]
mod scenarios;

mod acceptances;
mod as_shown;
mod bad_input;
mod compatibility;
mod crashes;
mod demo;
mod diagnose;
mod digitalocean;
mod doctor;
mod drain_budgets;
mod drain_losses;
mod drain_order;
mod drain_support;
mod drain_surge;
mod drain_surprises;
mod forecast;
mod import_inventory;
mod import_site;
mod inventory;
mod lab;
mod manual;
mod openstack;
mod operators;
mod packaging;
mod plan_first;
mod pools;
mod proof;
mod provider_faults;
mod records;
mod rolls;
mod runs;
mod stored_data;
mod support;
mod terraform;
mod vsphere;
