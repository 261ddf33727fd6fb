//! Plans operations: which nodes, and which steps for each. Every kind of operation has one file here.
//!
//! The match below has no default arm, so a new operation does not compile until it has a planner.

mod add_node;
mod backup;
mod config;
pub mod corrections;
mod decommission;
mod defragment;
mod drain;
mod etcd_restore;
pub mod outdated;
pub mod plan;
pub mod precedence;
mod reboot;
pub mod rehearsal;
mod renew;
mod rollback;
pub mod stages;
pub mod upgrade;

use plan::{PlanInput, StagePlan};

use super::View;
use crate::spec::Action;

fn plan_action(view: &View, input: PlanInput, plan: &mut StagePlan) {
    match input.request.action() {
        Action::Upgrade(spec) => upgrade::plan(view, spec, input, plan),
        Action::SyncConfig(spec) => config::plan_sync(view, spec, input, plan),
        Action::PatchConfig(spec) => config::plan_supplied(view, &spec.allow, input, plan),
        Action::RestoreConfig(spec) => config::plan_supplied(view, &spec.allow, input, plan),
        Action::BackUpConfigs(spec) => backup::plan_configs(view, spec, plan),
        Action::AddNode(spec) => add_node::plan(view, spec, input, plan),
        Action::Decommission(spec) => decommission::plan(view, spec, input, plan),
        Action::Reboot => reboot::plan(view, input, plan),
        Action::Rollback => rollback::plan(view, input, plan),
        Action::Drain => drain::plan(view, input, plan),
        Action::BackUpEtcd(spec) => backup::plan_etcd(view, spec, plan),
        Action::RestoreEtcd(spec) => etcd_restore::plan(view, spec, input, plan),
        Action::Defragment => defragment::plan(view, input, plan),
        Action::RenewCredentials(spec) => renew::plan(view, spec, plan),
        // `stages::next_stage` plans a bundle's operations one by one.
        Action::Bundle => {}
    }
}
