# What each part of the default is worth on SST-2. Every student trains on as many tokens.
teacher: distilbert/distilbert-base-uncased-finetuned-sst-2-english
settings:
  student.preset: micro
  training.tokens: 3000000
  training.batch_tokens: 2048
data:
  sst2: {train: sst2/train.tsv, test: sst2/dev.tsv}
variants:
  default: {}
  labels only: {recipe: labels-only}
  no soft loss: {losses.soft.weight: 0}
  no gold loss: {losses.gold.weight: 0}
  no hidden loss: {losses.hidden.weight: 0}
  SVD embeddings: {inherit.embeddings: svd}
  random embeddings: {inherit.embeddings: random}
  the whole table, with dropout: {inherit.components: 0, inherit.dropout: 0.1}
  no augmentation: {transfer.augmented: 0}
  no splicing: {transfer.splice_rate: 0}
  no probes: {transfer.probes: 0}
  learned positions: {student.positions: learned}
  sinusoidal positions: {student.positions: sinusoidal}
  embeddings of 4: {student.embedding_size: 4}
  embeddings of 48: {student.embedding_size: 48}
  shared attention only: {student.sharing: attention}
  shared FFN only: {student.sharing: ffn}
  no sharing: {student.sharing: none}
  AdamW: {training.optimiser: adamw}
  10% of the rows: {transfer.rows: 6500}
  1% of the rows: {transfer.rows: 650}
seeds: [0, 1, 2]
