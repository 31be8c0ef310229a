//! The columns of a pipeline's tables.

use penstock_columns::Type;
use serde::Deserialize;

use crate::clickhouse::client::{Client, Error, Request};
use crate::schema::{Column, Table, TableName};
use crate::sql::quote_texts;

#[derive(Deserialize)]
struct Listed {
    database: String,
    table: String,
    name: String,
    r#type: String,
    default_kind: String,
    default_expression: String,
    position: u64,
    zone: String,
}

pub async fn tables(client: &Client, tables: &[(String, TableName)]) -> Result<Vec<Table>, Error> {
    if tables.is_empty() {
        return Ok(Vec::new());
    }
    // In this form the conditions keep the server from opening other tables. It is asked for each block.
    let sql = format!(
        "SELECT database, table, name, type, default_kind, default_expression, position, serverTimezone() AS zone \
         FROM system.columns WHERE database IN ({}) AND table IN ({})",
        quote_texts(tables.iter().map(|(_, table)| &table.database)),
        quote_texts(tables.iter().map(|(_, table)| &table.name)),
    );
    let mut listed: Vec<Listed> = client.rows(Request::new("tables", sql)).await?;
    listed.sort_by_key(|column| column.position);
    let table = |(label, name): &(String, TableName)| {
        let mut table = Table { name: name.clone(), label: label.clone(), columns: vec![], computed: vec![] };
        for column in listed.iter().filter(|column| column.database == name.database && column.table == name.name) {
            let is_computed = matches!(column.default_kind.as_str(), "MATERIALIZED" | "ALIAS");
            let type_name = with_zone(&column.r#type, &column.zone);
            if is_computed { &mut table.computed } else { &mut table.columns }.push(Column {
                name: column.name.clone(),
                declared: (type_name != column.r#type).then(|| column.r#type.clone()),
                type_name,
                default: Some(column.default_expression.clone()).filter(|expression| !expression.is_empty()),
            });
        }
        if table.columns.is_empty() { Err(Error::NoSuchTable(name.clone())) } else { Ok(table) }
    };
    tables.iter().map(table).collect()
}

/// A type that does not parse is left for the encoder to name.
pub fn with_zone(type_name: &str, zone: &str) -> String {
    let Ok(parsed) = type_name.parse::<Type>() else { return type_name.to_owned() };
    let mut zoned = parsed.clone();
    fill_zone(&mut zoned, zone);
    if zoned == parsed { type_name.to_owned() } else { zoned.to_string() }
}

fn fill_zone(ty: &mut Type, server_zone: &str) {
    match ty {
        Type::DateTime { zone } | Type::DateTime64 { zone, .. } => {
            zone.get_or_insert_with(|| server_zone.to_owned());
        }
        Type::Nullable(inner)
        | Type::LowCardinality(inner)
        | Type::Array(inner)
        | Type::SimpleAggregateFunction { inner, .. } => fill_zone(inner, server_zone),
        Type::Map(key, value) => [key, value].into_iter().for_each(|inner| fill_zone(inner, server_zone)),
        Type::Tuple(fields) | Type::Nested(fields) => {
            fields.iter_mut().for_each(|field| fill_zone(&mut field.ty, server_zone));
        }
        // A variant is known by its exact name, so a zone would make it another.
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_date_times_without_a_zone_get_the_servers() {
        for (listed, expected) in [
            (
                "Map(String, Array(Nullable(DateTime64(3))))",
                "Map(String, Array(Nullable(DateTime64(3, 'Asia/Tokyo'))))",
            ),
            ("DateTime('UTC')", "DateTime('UTC')"),
            ("Enum8('DateTime' = 1)", "Enum8('DateTime' = 1)"),
            ("AggregateFunction(max, DateTime)", "AggregateFunction(max, DateTime)"),
        ] {
            assert_eq!(with_zone(listed, "Asia/Tokyo"), expected);
        }
    }
}
