format_version: 1
task: classification
teacher:
  name: teacher
  runtime: torch
  components: 8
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
  max_length: 64
  seed: 0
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
budget:
  max_params: null
  max_size: null
  minutes: null
inherit:
  embeddings: generated
  blocks: false
transfer:
  rows: null
  probes: 167
  augmented: 300
  swap_rate: 0.4
  join_rate: 0.33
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
  device: auto
  epochs: 4.0
  learning_rate: 0.016
  batch_tokens: 390
  warmup: 0.05
  weight_decay: 0.01
  clip: 1.0
stages:
  main:
    losses: null
    epochs: null
    learning_rate: null
export:
  precision: int8
tracking:
  experiment: decoct
  name: null
  tags: {}
  enabled: false
settled:
  teacher.runtime: torch
  student.vocab_size: 250
  student.embedding_size: 8
  student.hidden_size: 32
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
  inherit.embeddings: generated
  inherit.blocks: false
  transfer.probes: 167
  training.learning_rate: 0.016
  training.batch_tokens: 390
  losses.soft.temperature: 3.3
