//! The config file.

mod model;
mod suggest;

pub use model::*;
pub use suggest::suggest;
