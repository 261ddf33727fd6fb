//! The stored schema: events and all that is in them. Add to these types, and never change how one is stored.

mod access;
mod anchor;
mod drift;
mod event;
mod hold;
mod order;
mod outline;
mod past;
mod plan;
mod pointer;
mod problem;
mod record;
mod spec_change;
mod stage;
mod standing;
mod step;
mod step_traits;
mod warning;

pub use access::*;
pub use anchor::*;
pub use drift::*;
pub use event::*;
pub use hold::*;
pub use order::*;
pub use outline::*;
pub use past::*;
pub use plan::*;
pub use pointer::*;
pub use problem::*;
pub use record::*;
pub use spec_change::*;
pub use stage::*;
pub use standing::*;
pub use step::*;
pub use warning::*;
