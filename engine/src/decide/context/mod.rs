//! What a decision may read, and what it returns.

mod backup_name;
mod comparison;
mod decision;
mod declared_config;
mod index;
mod readings;
mod samples;
mod task;
mod view;
mod wipes;

pub use backup_name::*;
pub use comparison::*;
pub use decision::*;
pub use declared_config::*;
pub(crate) use index::*;
pub use readings::*;
pub use samples::*;
pub use task::*;
pub(crate) use view::*;
