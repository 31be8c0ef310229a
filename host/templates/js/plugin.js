import { Reject } from "penstock";

/** @type {(record: import("penstock").KafkaRecord, out: import("penstock").Output) => void} */
export function transform(record, out) {
  const { time, sensor, fahrenheit } = record.json();
  if (fahrenheit === undefined) throw new Reject("no temperature");
  out.emit({ time, sensor, celsius: ((fahrenheit - 32) * 5) / 9 });
}
