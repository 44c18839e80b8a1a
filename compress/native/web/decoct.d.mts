/** A text, or a pair of texts. A missing one is blank. */
export type Row = string | null | undefined | readonly [string | null, string | null];

export interface Entity {
  label: string;
  text: string;
  /** In the units of a string, so that `text.slice(start, end)` is the entity. */
  start: number;
  end: number;
  score: number;
}

/** Which keys an answer has depends on the model's task. For a blank row they are null, empty or false. */
export interface Answer {
  /** A classifier's best label. */
  label?: string | null;
  /** That label's probability, a regression's number, or the similarity of a pair's embeddings. */
  score?: number | null;
  /** The labels of a multi-label classifier that reach their thresholds, best first, and their probabilities. */
  labels?: string[];
  scores?: number[];
  /** The share of held-out rows that were less familiar than this one. */
  familiarity?: number | null;
  /** Whether the text is familiar enough, and the score high enough, to act on. */
  trusted?: boolean;
  entities?: Entity[];
  embedding?: number[] | null;
}

export interface Model {
  readonly task: "classification" | "multi-label" | "regression" | "tagging" | "embedding";
  /** Whether each row must be a pair. An embedder takes a text or a pair. */
  readonly pairs: boolean;
  readonly labels: readonly string[];
  predict(texts: string | Iterable<Row>): Answer[];
}

/**
 * Loads a model from its folder or its `model.decoct`, by default the one beside this file; or from its bytes.
 * Where no file can be read, as in an edge worker, give the bytes, and `decoct.wasm` as `wasm`.
 */
export function load(
  model?: string | URL | ArrayBuffer | Uint8Array,
  options?: { wasm?: WebAssembly.Module | ArrayBuffer | Uint8Array },
): Promise<Model>;
