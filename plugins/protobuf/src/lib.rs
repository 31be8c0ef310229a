//! Protobuf messages into rows. `docs/schemas.md` describes the options.

#[cfg(test)]
mod tests;

use penstock_formats::loader::Loader;
use penstock_formats::protobuf::Schema;

pub type ProtobufPlugin = Loader<Schema>;

penstock_sdk::export!(ProtobufPlugin);
