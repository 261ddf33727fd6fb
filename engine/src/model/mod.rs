//! Plain values that every other layer uses: versions, ids, times and what is known about a machine.

mod component;
mod image;
mod node;
mod text;
mod time;
mod version;
pub mod yaml;

pub use component::*;
pub use image::*;
pub use node::*;
pub use text::*;
pub use time::*;
pub use version::*;
