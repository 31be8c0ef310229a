// What the SDK knows while it works on one chunk.

export class Reject extends Error {}

export const instance = {
  started: false,
  /** @type {any} */
  config: undefined,
  /** @type {import("./penstock.js").Table[]} */
  tables: [],
  /** @type {Map<string, Uint8Array>} */
  answers: new Map(),
  /** @type {Map<string, number>} */
  counters: new Map(),
};

export function running() {
  if (!instance.started) {
    throw new Error("the top level of a module runs at build time: call this from `setup` or `transform`");
  }
  return instance;
}
