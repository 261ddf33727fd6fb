//! What a decision may read, and what it returns.

mod backup_name;
mod comparison;
mod config_patches;
mod config_texts;
mod decision;
mod declared_config;
mod declared_error;
mod follow_state;
mod index;
mod node_inputs;
mod readings;
mod samples;
mod task;
mod view;
mod wipes;

pub use backup_name::*;
pub use comparison::*;
pub use config_patches::NodeDeclaration;
pub use config_texts::*;
pub use decision::*;
pub use declared_config::*;
pub use declared_error::DeclaredError;
pub(crate) use index::*;
pub use node_inputs::*;
pub use readings::*;
pub use samples::*;
pub use task::*;
pub(crate) use view::*;
