from penstock import Output, Record, Reject


def transform(record: Record, out: Output) -> None:
    reading = record.json()
    if "fahrenheit" not in reading:
        raise Reject("no temperature")
    celsius = (reading["fahrenheit"] - 32) * 5 / 9
    out.emit({"time": reading["time"], "sensor": reading["sensor"], "celsius": celsius})
