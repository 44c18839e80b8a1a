// Runs a decoct model in WebAssembly, in a browser, in Node or in an edge worker. Its answers are Python's.

// The places of the fields of decoct_answer and decoct_entity, in decoct.h.
const ANSWER = { score: 0, familiarity: 8, outputs: 20, chosen: 24, scores: 28, count: 32, index: 36, blank: 40, trusted: 44, size: 56 };
const ENTITY = { score: 0, label: 8, start: 12, end: 16, size: 24 };
const LONE_SURROGATES = /\p{Surrogate}/gu;
const encoder = new TextEncoder();
const decoder = new TextDecoder("utf-8", { ignoreBOM: true });

/**
 * Loads a model from its folder, or from its `model.decoct`, by path or by address; or from that file's bytes.
 * Where no file can be read, as in an edge worker, give the bytes, and `decoct.wasm` as `wasm`.
 */
export async function load(model = new URL(".", import.meta.url), { wasm } = {}) {
  const isPlace = typeof model === "string" || model instanceof URL;
  const file = isPlace && !String(model).endsWith(".decoct") ? `${String(model || ".").replace(/\/$/, "")}/model.decoct` : model;
  const [bytes, program] = await Promise.all([isPlace ? read(file) : model, wasm ?? read(new URL("decoct.wasm", import.meta.url))]);
  const module = program instanceof WebAssembly.Module ? program : await WebAssembly.compile(program);
  return new Model((await WebAssembly.instantiate(module)).exports, new Uint8Array(bytes));
}

async function read(place) {
  if (globalThis.process?.versions?.node && !/^https?:/.test(place)) {
    // In a variable, so that a bundler for the browser leaves it alone.
    const files = "node:fs/promises";
    const { readFile } = await import(/* webpackIgnore: true */ /* @vite-ignore */ files);
    return readFile(/^file:/.test(place) ? new URL(place) : place);
  }
  const response = await fetch(place);
  if (!response.ok) throw new Error(`Cannot get ${place}: the server answered ${response.status}.`);
  return response.arrayBuffer();
}

class Model {
  #runtime;
  #session;
  #trust;
  // Memory that is used again for each row: a pointer or a count, the answer, two texts, and entities.
  #result;
  #answer;
  #rooms = [0, 1, 2].map(() => ({ at: 0, size: 0 }));

  constructor(runtime, bytes) {
    this.#runtime = runtime;
    this.#result = this.#allocate(4);
    this.#answer = this.#allocate(ANSWER.size);
    const file = this.#room(0, bytes.length);
    this.#bytes(file, bytes.length).set(bytes);
    const model = this.#call("decoct_load", file, bytes.length);
    this.#session = this.#call("decoct_session_new", model);
    const about = JSON.parse(this.#string(runtime.decoct_about(model)));
    this.#trust = Boolean(about.trust);
    this.task = about.task;
    this.pairs = Boolean(about.pairs) && about.task !== "embedding";
    this.labels = Array.from({ length: runtime.decoct_outputs(model) }, (_, n) => this.#string(runtime.decoct_label(model, n)));
  }

  /** Returns an answer for each text or pair in a list, or for one text. A blank or missing one has none in it. */
  predict(texts) {
    return Array.from(typeof texts === "string" ? [texts] : texts, (row) => {
      const sides = (Array.isArray(row) ? row : [row]).map((side) => side ?? "");
      if (!sides.every((side) => typeof side === "string") || ![1, 2].includes(sides.length)) {
        throw new TypeError("A model reads a text, or a pair of texts.");
      }
      if (this.pairs && sides.length === 1 && !sides[0].trim()) sides.push("");
      const given = sides.flatMap((side, number) => this.#write(number, side));
      if (this.task === "tagging" && sides.length === 1) return { entities: this.#entities(...given) };
      this.#check(this.#runtime[sides.length === 1 ? "decoct_predict" : "decoct_predict_pair"](this.#session, ...given, this.#answer));
      return this.#readAnswer(sides.length);
    });
  }

  #readAnswer(texts) {
    const { buffer } = this.#runtime.memory;
    const answer = new DataView(buffer, this.#answer);
    const whole = (field) => answer.getUint32(ANSWER[field], true);
    const isBlank = whole("blank");
    if (this.task === "embedding" && texts === 1) {
      return { embedding: isBlank ? null : [...new Float32Array(buffer, whole("outputs"), this.labels.length)] };
    }
    const score = isBlank ? null : answer.getFloat64(ANSWER.score, true);
    if (this.task === "embedding" || this.task === "regression") return { score };
    const found = { label: isBlank ? null : this.labels[whole("index")], score };
    if (this.task === "multi-label") {
      found.labels = Array.from(new Int32Array(buffer, whole("chosen"), whole("count")), (index) => this.labels[index]);
      found.scores = [...new Float64Array(buffer, whole("scores"), whole("count"))];
    }
    if (this.#trust) {
      found.familiarity = isBlank ? null : answer.getFloat64(ANSWER.familiarity, true);
      found.trusted = Boolean(whole("trusted"));
    }
    return found;
  }

  #entities(text, length) {
    let count = 64 + (length >>> 4);
    let entities, capacity;
    do {
      capacity = count;
      entities = this.#room(2, capacity * ENTITY.size);
      count = this.#call("decoct_tag", this.#session, text, length, 0, 0, entities, capacity);
    } while (count > capacity);
    // The runtime counts bytes, and JavaScript the units of a string, so that text.slice(start, end) is right.
    const between = (start, end) => decoder.decode(this.#bytes(text + start, end - start));
    let [endByte, end] = [0, 0];
    return Array.from({ length: count }, (_, number) => {
      const entity = new DataView(this.#runtime.memory.buffer, entities + number * ENTITY.size);
      const startByte = entity.getUint32(ENTITY.start, true);
      const start = end + between(endByte, startByte).length;
      endByte = entity.getUint32(ENTITY.end, true);
      const name = between(startByte, endByte);
      end = start + name.length;
      const label = this.#string(entity.getUint32(ENTITY.label, true));
      return { label, text: name, start, end, score: entity.getFloat64(ENTITY.score, true) };
    });
  }

  /** Writes a text in UTF-8, and returns where it is and its length. */
  #write(room, text) {
    const at = this.#room(room, 3 * text.length);
    return [at, encoder.encodeInto(text.replace(LONE_SURROGATES, "?"), this.#bytes(at, 3 * text.length)).written];
  }

  #room(number, size) {
    if (size > this.#rooms[number].size) {
      const larger = Math.max(size, 2 * this.#rooms[number].size);
      this.#rooms[number] = { at: this.#allocate(larger), size: larger };
    }
    return this.#rooms[number].at;
  }

  #allocate(size) {
    const at = size < 2 ** 31 && this.#runtime.decoct_allocate(size) >>> 0;
    if (!at) throw new RangeError("There is not enough memory.");
    return at;
  }

  /** Calls a function whose last argument points to its result, and returns that. */
  #call(name, ...given) {
    this.#check(this.#runtime[name](...given, this.#result));
    return new DataView(this.#runtime.memory.buffer).getUint32(this.#result, true);
  }

  #check(status) {
    if (status) throw new Error(this.#string(this.#runtime.decoct_error(status)));
  }

  #bytes(at, length) {
    return new Uint8Array(this.#runtime.memory.buffer, at >>> 0, length);
  }

  #string(at) {
    const rest = this.#bytes(at);
    return decoder.decode(rest.subarray(0, rest.indexOf(0)));
  }
}
