// Reaches for the outside world through JavaScript's own library.

/** @type {(record: import("penstock").KafkaRecord, out: import("penstock").Output) => void} */
export function transform(record, out) {
  const command = record.json();
  const kept = [];
  while (command === "eat") kept.push(new Uint8Array(1 << 20));
  while (command === "loop") kept.pop();
  out.emit({ said: `${Math.random()} ${crypto.randomUUID()} ${Date.now()} ${performance.now()}` });
}
