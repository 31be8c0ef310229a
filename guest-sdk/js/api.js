// What a plugin imports as "penstock". penstock.d.ts documents it.

import * as host from "penstock:plugin/host@1.0.0";
import { instance, running } from "./instance.js";

export { Reject } from "./instance.js";

/** @type {typeof import("./penstock.js").config} */
export const config = () => running().config;

/** @type {typeof import("./penstock.js").tables} */
export const tables = () => running().tables;

/** @type {typeof import("./penstock.js").lookup} */
export function lookup(name) {
  const answer = running().answers.get(name) ?? new Uint8Array(host.lookup(name));
  instance.answers.set(name, answer);
  return answer;
}

/** @type {typeof import("./penstock.js").log} */
export function log(message, level = "info") {
  running();
  host.log(level, String(message));
}

/** @type {typeof import("./penstock.js").count} */
export function count(name, amount = 1) {
  if (!Number.isSafeInteger(amount) || amount < 0) throw new RangeError("a counter grows by whole numbers");
  instance.counters.set(name, (running().counters.get(name) ?? 0) + amount);
}
