// JSON that loses nothing in silence. The built-in functions round long integers, and write NaN as null.

const LONG_INTEGER = /\d{16}/;
/** What `JSON.stringify` makes of a NaN, an invalid Date, a Map or Set, and a typed array. */
const MAYBE_LOSSY = /null|\{\}|\{"0":/;

export const utf8 = new TextDecoder("utf-8", { fatal: true });

/** @param {string} text */
export function parse(text) {
  return LONG_INTEGER.test(text) ? JSON.parse(text, keepDigits) : JSON.parse(text);
}

/** @param {object} row */
export function stringify(row) {
  // A replacer costs several times as much, so it runs only where it could matter.
  const text = JSON.stringify(row);
  return MAYBE_LOSSY.test(text) ? JSON.stringify(row, convert) : text;
}

Object.defineProperty(BigInt.prototype, "toJSON", {
  value() {
    return JSON.rawJSON(this.toString());
  },
  writable: true,
  configurable: true,
});

/**
 * @param {string} _key
 * @param {unknown} value
 * @param {{ source?: string }} [context]
 */
function keepDigits(_key, value, context) {
  const source = context?.source ?? "";
  return typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(source) ? BigInt(source) : value;
}

/**
 * @this {Record<string, unknown>}
 * @param {string} key
 * @param {unknown} value
 */
function convert(key, value) {
  if (typeof value === "number" && !Number.isFinite(value)) throw new RangeError(`\`${key}\` is ${value}`);
  if (value === null && this[key] instanceof Date) throw new RangeError(`\`${key}\` is an invalid Date`);
  if (value instanceof Map) return Object.fromEntries(value);
  if (value instanceof Set) return [...value];
  if (value instanceof Uint8Array) return utf8.decode(value);
  if (ArrayBuffer.isView(value)) return Array.from(/** @type {Float64Array} */ (value));
  return value;
}
