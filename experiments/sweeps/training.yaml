# The optimiser, the splicing and the generator's inputs, on each data set.
# Run by experiments.ablations, which puts the files and the teachers in the working folder.
settings:
  budget.max_size: 1MB
data:
  banking77: {teacher: banking77-teacher, train: banking77/train.csv, test: banking77/test.csv}
  waimai:
    teacher: waimai-teacher
    train: waimai/train.csv
    test: waimai/test.csv
    # Its teacher is slow.
    settings: {transfer.augmented: 10000, training.tokens: 3000000}
variants:
  default: {}
  AdamW: {training.optimiser: adamw}
  no splicing: {transfer.splice_rate: 0}
  the whole table, with dropout: {inherit.components: 0, inherit.dropout: 0.1}
  all three: {training.optimiser: adamw, transfer.splice_rate: 0, inherit.components: 0, inherit.dropout: 0.1}
seeds: [0, 1, 2]
