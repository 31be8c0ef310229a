use penstock_sdk::{Output, Record, Result};

penstock_sdk::export!(fn transform);

#[derive(serde::Deserialize)]
struct Reading {
    time: String,
    sensor: String,
    fahrenheit: Option<f64>,
}

fn transform(record: &Record, out: &mut Output) -> Result {
    let reading: Reading = record.json()?;
    let celsius = (reading.fahrenheit.ok_or("no temperature")? - 32.0) * 5.0 / 9.0;
    out.row("readings")?.set("time", &reading.time)?.set("sensor", &reading.sensor)?.set("celsius", celsius)?.end()
}
