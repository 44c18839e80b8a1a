// Runs a decoct model folder in the browser. No text leaves the page.
import { Tokenizer } from "./node_modules/@huggingface/tokenizers/dist/tokenizers.min.mjs";
import { InferenceSession, Tensor } from "./node_modules/onnxruntime-web/dist/ort.wasm.bundle.min.mjs";

async function read(url) {
  const response = await fetch(url);
  if (!response.ok) throw new Error(`${url} could not be read (${response.status}).`);
  return response;
}

export async function load(folder) {
  const [config, vocabulary, graph] = await Promise.all([
    read(`${folder}/config.json`).then((file) => file.json()),
    read(`${folder}/tokenizer.json`).then((file) => file.json()),
    read(`${folder}/model.onnx`).then((file) => file.arrayBuffer()),
  ]);
  const tokenizer = new Tokenizer(vocabulary, {});
  const session = await InferenceSession.create(graph);
  // This tokenizer does not truncate. A row that is cut keeps its closing token, as it does in Python.
  const closing = tokenizer.encode("").ids.slice(1);

  return async function classify(text) {
    let ids = tokenizer.encode(text).ids;
    if (ids.length > config.max_length) ids = [...ids.slice(0, config.max_length - closing.length), ...closing];
    const row = (numbers) => new Tensor("int64", BigInt64Array.from(numbers, BigInt), [1, ids.length]);
    const outputs = await session.run({ input_ids: row(ids), attention_mask: row(ids.map(() => 1)) });
    const logits = Array.from(outputs.logits.data);
    const best = Math.max(...logits);
    const score = 1 / logits.reduce((sum, logit) => sum + Math.exp(logit - best), 0);
    return { label: config.labels[logits.indexOf(best)], score };
  };
}
