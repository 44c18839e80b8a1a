# What each part of the default is worth on SST-2. Every student trains on as many tokens.
# Run by experiments.ablations, which puts the files and the teachers in the working folder.
teacher: distilbert/distilbert-base-uncased-finetuned-sst-2-english
settings:
  student: {preset: hybrid-mini, vocab_size: 20000, embedding_size: 40}
  transfer: {fragments: false, augmented: 5000}
  training.tokens: 1500000
  export.precision: int4
data:
  sst2: {train: sst2/train.tsv, test: sst2/dev.tsv}
variants:
  default: {}
  attention alone: {student.mixer: attention}
  no LSTM: {student.mixer: conv-attention}
  no convolution: {student.mixer: [lstm, attention, attention]}
  two passes: {student.depth: 2, student.mixer: [lstm, conv-attention]}
  the largest blocks: {student.preset: hybrid-medium}
  shared blocks: {student.sharing: all}
  int8: {export.precision: int8}
  two teacher layers: {losses.hidden.layers: halves}
  no hidden loss: {losses.hidden.weight: 0}
  no gold loss: {losses.gold.weight: 0}
  no probes: {transfer.probes: 0}
  no augmentation: {transfer.augmented: 0}
  no splicing: {transfer.splice_rate: 0}
  the whole table: {inherit.components: 0}
  random embeddings: {inherit.embeddings: random}
  AdamW: {training.optimiser: adamw}
seeds: [0, 1, 2]
