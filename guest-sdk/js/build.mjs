// Bundles a plugin with its packages and this SDK, and makes a component of it.
// Usage: node build.mjs SOURCE WIT OUTPUT

import { readFile, writeFile } from "node:fs/promises";
import { resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { componentize } from "@bytecodealliance/componentize-js";
import { build } from "esbuild";

const [source, wit, output] = process.argv.slice(2);
const sdk = fileURLToPath(new URL(".", import.meta.url));

const entry = `
  import { world } from "./component.js";
  import * as plugin from ${JSON.stringify(resolve(source))};
  export const { describe, transform } = world(plugin);
`;

// esbuild prints its own errors.
const bundle = await build({
  stdin: { contents: entry, resolveDir: sdk },
  alias: { penstock: resolve(sdk, "api.js") },
  external: ["penstock:*"],
  bundle: true,
  format: "esm",
  target: "firefox128",
  write: false,
}).catch(() => process.exit(1));

try {
  const { component } = await componentize(bundle.outputFiles[0].text, await readFile(wit, "utf8"), {
    disableFeatures: ["http", "fetch-event"],
  });
  await writeFile(output, component);
} catch (error) {
  console.error(error instanceof Error ? error.message : error);
  process.exit(1);
}
