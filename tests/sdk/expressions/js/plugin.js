// Each record is an expression, whose value is the row.

import * as penstock from "penstock";

/** @type {(record: penstock.KafkaRecord, out: penstock.Output) => void} */
export function transform(record, out) {
  out.emit(new Function("penstock", `return ${record.text()}`)(penstock));
}
