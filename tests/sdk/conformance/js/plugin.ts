import { config, count, type KafkaRecord, log, lookup, type Output, Reject, tables } from "penstock";

interface Config {
  least: number;
  region: string;
}

interface Order {
  id: number | bigint;
  customer: string;
  note?: string | null;
  tags: string[];
  table?: string;
  items: { sku: string; quantity: number; price: number }[];
}

export function setup({ least, region }: Config): void {
  if (least === undefined) throw new Reject("`least` is required");
  lookup(region);
  const [{ name, columns }] = tables();
  log(`${name}.${columns[2].name} is ${columns[2].typeName}, default ${Number(columns[2].hasDefault)}`, "warn");
}

export function transform(record: KafkaRecord, out: Output): void {
  if (record.value === null) {
    count("tombstones");
    return;
  }
  if (record.value.length === 0) throw new Reject("the value is empty");
  const { id, customer, note, tags, table, items } = record.json<Order>();
  const { least, region } = config<Config>();
  const origin = {
    key: record.key,
    trace: record.header("trace"),
    headers: record.headers.length,
    position: `${record.topic}/${record.partition}/${record.offset}`,
    sent: record.timestamp,
    region: lookup(region),
  };
  out.emit({ id, customer, note, tags, ...origin }, "orders");
  for (const item of items) {
    if (item.sku === "crash") throw new Error("crashed on purpose");
    if (item.quantity < least) throw new Reject(`too few of ${item.sku}`);
    out.emit({ order_id: id, ...item }, table ?? "items");
  }
}
