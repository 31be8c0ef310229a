//! Columns to bytes and a digest.

mod arrow;
mod body;
mod built;
mod dead_letters;
mod encoder;
mod expression;
mod host_columns;
mod native;
mod native_filter;
mod quote;
mod recipe;
mod select;
#[cfg(test)]
mod tests;
mod wire;

pub use body::Body;
pub use built::Block;
pub use dead_letters::dead_letter_table;
pub use encoder::{Encoder, Piece};
pub use quote::{quote_name, quote_text};
pub use recipe::{ENCODER_VERSION, RECIPE_FORMAT, Recipe};
