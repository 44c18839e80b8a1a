// Classifies each argument after the folder of a WebAssembly export.
//
//     node classify.mjs EXPORT "a quiet triumph"
import { join } from "node:path";
import { pathToFileURL } from "node:url";

const [folder, ...texts] = process.argv.slice(2);
const { load } = await import(pathToFileURL(join(folder, "decoct.mjs")));
const model = await load(folder);
for (const { label, score, trusted } of model.predict(texts)) {
  console.log(`${label ?? ""}\t${(score ?? 0).toFixed(6)}\t${trusted ? "trusted" : ""}`);
}
