format_version: 1
task: classification
metric: null
teacher:
  name: teacher
  runtime: torch
  components: 8
  labels: []
  hypothesis: This example is {}.
  dimensions: null
data:
  train:
  - train.csv
  val: []
  test:
  - test.csv
  text_column: null
  label_column: null
  ignore_labels: false
  label_map: {}
  max_rows: null
  val_rows: null
  max_length: 64
  seed: 0
  pair_column: null
  abstain: null
  sheet: null
student:
  preset: nano
  checkpoint: null
  vocab_size: 250
  embedding_size: 8
  hidden_size: 16
  depth: 6
  heads: 4
  head_size: null
  ffn_size: 16
  sharing: all
  groups: 1
  positions: relative
  norm: pre
  activation: gelu
  pooling: mean
  pooler: none
  dropout: 0.0
  embedding_dropout: 0.1
  max_length: null
  mixer:
  - gru
  - lstm
  - gated-conv
  - dilated-conv
  - separable-conv
  - lsh
  causal: false
  kernel: 3
  hash_rounds: 4
  hash_chunk: 4
  hash_buckets: null
  reversible: true
  ffn_chunk: null
budget:
  max_params: null
  max_size: null
  minutes: null
  max_latency: null
  threads: 1
  latency_device: cpu
inherit:
  embeddings: generated
  blocks: false
  vectors: null
transfer:
  rows: null
  probes: 0
  augmented: 300
  swap_rate: 0.4
  join_rate: 0.33
  probe_vocabulary: null
  balance: null
losses:
  soft:
    weight: 4.0
    temperature: 6.4
    times_t_squared: false
  gold:
    weight: 0.1
  hidden:
    weight: 3.0
    layers: halves
training:
  seed: 0
  device: auto
  epochs: 5.0
  learning_rate: 0.008
  batch_tokens: 298
  warmup: 0.05
  weight_decay: 0.01
  clip: 1.0
stages:
  main:
    losses: null
    epochs: null
    learning_rate: null
    prune: false
export:
  precision: int8
  tolerance: 0.005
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
settled:
  teacher.runtime: torch
  student.vocab_size: 250
  student.embedding_size: 8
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
  student.max_length: null
  student.causal: false
  student.kernel: 3
  student.hash_rounds: 4
  student.hash_buckets: null
  student.ffn_chunk: null
  inherit.embeddings: generated
  inherit.blocks: false
  transfer.probes: 0
  training.learning_rate: 0.008
  training.batch_tokens: 298
  export.arithmetic: float
  losses.soft.temperature: 6.4
