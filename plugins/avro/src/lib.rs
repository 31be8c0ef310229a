//! Avro messages into rows. `docs/schemas.md` describes the options.

#[cfg(test)]
mod tests;

use penstock_formats::avro::Schema;
use penstock_formats::loader::Loader;

pub type AvroPlugin = Loader<Schema>;

penstock_sdk::export!(AvroPlugin);
