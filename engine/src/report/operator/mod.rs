//! The operator's rules: what Kubernetes objects declare, and which writes make them show the state.
//!
//! The operator reads the objects, passes them here, and carries out the writes that it gets back.

mod declare;
mod events;
mod objects;
mod orders;
mod reconcile;
mod references;
mod roles;
mod secrets;
mod settings;
mod writes;

pub use declare::*;
pub use events::*;
pub use objects::*;
pub use orders::*;
pub use reconcile::*;
pub use references::*;
pub use roles::*;
pub use secrets::*;
pub use settings::*;
pub use writes::*;

#[cfg(test)]
mod tests;
