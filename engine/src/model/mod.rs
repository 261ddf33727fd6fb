//! Plain values that every other layer uses: versions, ids, times and what is known about a machine.

mod cause;
mod component;
mod image;
mod key;
mod node;
mod text;
mod time;
mod version;
pub mod yaml;

pub use cause::*;
pub use component::*;
pub use image::*;
pub use key::*;
pub use node::*;
pub use text::*;
pub use time::*;
pub use version::*;
