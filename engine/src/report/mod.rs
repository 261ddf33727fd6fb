//! The state as people and programs see it: statuses, conditions, Kubernetes objects, sentences and history.

mod advice;
pub mod audit;
mod check;
mod command;
mod conditions;
mod daemon_plan;
mod enforcement;
mod findings;
mod import;
mod node_config;
pub mod operator;
mod progress;
mod projection;
mod remedies;
mod resources;
pub mod review;
mod rollout;
mod sentences;
mod status;
#[cfg(test)]
mod stored_schemas;
mod suggestions;
mod summary;
mod wait;
mod waits;

pub use command::*;
pub use import::*;
pub use node_config::*;
pub use progress::*;
pub use projection::*;
pub use resources::*;
pub use rollout::*;
pub use sentences::*;
pub use status::*;
pub use suggestions::*;
pub use summary::*;
pub use wait::*;
pub use waits::*;
