format_version: 2
task: translation
metric: null
teacher:
  name: teacher
  runtime: auto
  components: 32
  labels: []
  hypothesis: This example is {}.
  dimensions: null
data:
  train:
  - train.csv
  val: []
  test: []
  text_column: null
  label_column: null
  ignore_labels: false
  label_map: {}
  max_rows: null
  val_rows: null
  max_length: 32
  seed: 0
  pair_column: null
  abstain: null
  sheet: null
student:
  preset: gen-nano
  checkpoint: null
  vocab_size: 138
  embedding_size: 8
  hidden_size: 24
  depth: 2
  heads: 4
  head_size: null
  ffn_size: 24
  sharing: all
  groups: 1
  positions: relative
  norm: pre
  activation: gelu
  pooling: mean
  pooler: none
  dropout: 0.0
  embedding_dropout: 0.1
  max_length: 32
  mixer: attention
  causal: false
  kernel: 3
  hash_rounds: 4
  hash_chunk: 64
  hash_buckets: null
  reversible: false
  ffn_chunk: null
  decoder_depth: null
  decoder_mixer:
  - attention
  - gru
  - gated-conv
budget:
  max_params: null
  max_size: null
  minutes: null
  max_latency: 50.0
  threads: 1
  latency_device: cpu
inherit:
  embeddings: generated
  blocks: false
  vectors: null
  components: 128
  dropout: 0.0
transfer:
  rows: null
  probes: 0
  augmented: 0
  swap_rate: 0.4
  join_rate: 0.33
  probe_vocabulary: null
  balance: null
  splice_rate: 0.6
losses:
  soft:
    weight: 1.0
    temperature: 1.0
    times_t_squared: true
  gold:
    weight: 0.5
training:
  seed: 0
  device: auto
  epochs: 6.0
  learning_rate: 0.008
  batch_tokens: 300
  warmup: 0.05
  weight_decay: 0.01
  clip: 1.0
  optimiser: muon
  tokens: null
stages:
  main:
    losses: null
    epochs: null
    learning_rate: null
    prune: false
export:
  precision: int8
  tolerance: 0.03
  arithmetic: float
  fuse: false
  format: onnx
prune:
  keep: null
  importance: taylor
  units:
  - ffn
  - heads
  - hidden
  - embedding
  - layers
  - vocabulary
  steps: 8
  embedding_size: null
  groups: null
tracking:
  experiment: decoct
  name: null
  tags: {}
  enabled: false
  row_text: true
finetune:
  method: auto
  epochs: null
  learning_rate: null
  batch_tokens: null
  frozen: null
generation:
  prefix: null
  top_k: 32
settled:
  student.vocab_size: 138
  student.depth: 2
  student.heads: 4
  student.head_size: null
  student.sharing: all
  student.groups: 1
  student.positions: relative
  student.norm: pre
  student.activation: gelu
  student.pooling: mean
  student.pooler: none
  student.dropout: 0.0
  student.embedding_dropout: 0.1
  student.max_length: 32
  student.mixer: attention
  student.causal: false
  student.kernel: 3
  student.hash_rounds: 4
  student.hash_chunk: 64
  student.hash_buckets: null
  student.reversible: false
  student.ffn_chunk: null
  student.decoder_depth: null
  inherit.embeddings: generated
  inherit.blocks: false
  transfer.probes: 0
  training.learning_rate: 0.008
  training.optimiser: muon
  export.arithmetic: float
  losses.soft.temperature: 1.0
