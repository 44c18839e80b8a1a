format_version: 2
task: classification
metric: null
teacher:
  name: teacher
  runtime: torch
  components: 32
  labels: []
  hypothesis: This example is {}.
  dimensions: null
data:
  train:
  - rows.csv
  val: []
  test: []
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
  hidden_size: 32
  depth: 2
  heads: 4
  head_size: null
  ffn_size: 64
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
  mixer: attention
  causal: false
  kernel: 3
  hash_rounds: 4
  hash_chunk: 64
  hash_buckets: null
  reversible: false
  ffn_chunk: null
  decoder_depth: null
  decoder_mixer: null
budget:
  max_params: 33000
  max_size: null
  minutes: null
  max_latency: null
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
  probes: 167
  augmented: 100
  swap_rate: 0.4
  join_rate: 0.33
  probe_vocabulary: null
  balance: null
  splice_rate: 0.6
losses:
  soft:
    weight: 4.0
    temperature: 3.3
    times_t_squared: false
  gold:
    weight: 0.1
  hidden:
    weight: 3.0
    layers: halves
training:
  seed: 0
  device: cpu
  epochs: 2.0
  learning_rate: 0.008
  batch_tokens: 170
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
  tolerance: 0.005
  arithmetic: auto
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
  student.preset: nano
  student.vocab_size: 250
  student.embedding_size: 8
  student.hidden_size: 32
  student.depth: 2
  student.heads: 4
  student.head_size: null
  student.ffn_size: 64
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
  student.mixer: attention
  student.causal: false
  student.kernel: 3
  student.hash_rounds: 4
  student.hash_chunk: 64
  student.hash_buckets: null
  student.reversible: false
  student.ffn_chunk: null
  student.decoder_depth: null
  student.decoder_mixer: null
  inherit.embeddings: generated
  inherit.blocks: false
  transfer.probes: 167
  training.learning_rate: 0.008
  training.batch_tokens: 170
  training.optimiser: muon
  losses.soft.temperature: 3.3
