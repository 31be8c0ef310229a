//! Avro messages into rows. `docs/schemas.md` describes the options.

#[cfg(test)]
mod tests;

use penstock_formats::avro::Schema;
use penstock_formats::schema_plugin::SchemaPlugin;

pub type AvroPlugin = SchemaPlugin<Schema>;

penstock_sdk::export!(AvroPlugin);
