//! Protobuf messages into rows. `docs/schemas.md` describes the options.

#[cfg(test)]
mod tests;

use penstock_formats::protobuf::Schema;
use penstock_formats::schema_plugin::SchemaPlugin;

pub type ProtobufPlugin = SchemaPlugin<Schema>;

penstock_sdk::export!(ProtobufPlugin);
