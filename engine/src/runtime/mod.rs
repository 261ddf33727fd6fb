//! The parts of a daemon that need no I/O. The daemon, `plan` and the simulation all run this same code.

mod converge;
mod declared;
mod intake;
mod silences;
mod tasks;

pub use converge::*;
pub use declared::*;
pub use intake::*;
pub use silences::*;
pub use tasks::*;
