# The defaults on other data. Each set is scored on rows that are held out of its training file.
# Run by experiments.ablations, which puts the files and the teachers in the working folder.
settings:
  budget.max_size: 1MB
  teacher.components: 32
  training.tokens: 2000000
data:
  # Its teacher has seen a tenth of the labels, so the others can correct it.
  banking77-weak:
    teacher: banking77-few-teacher
    train: banking77/part.csv
    test: banking77/held-out.csv
    settings: {transfer.augmented: 15000}
  waimai:
    teacher: waimai-part-teacher
    train: waimai/part.csv
    test: waimai/held-out.csv
    # Its teacher is slow.
    settings: {transfer.augmented: 2500, training.tokens: 1200000}
variants:
  default: {}
  Transformer: {student.mixer: attention}
  no gold loss: {losses.gold.weight: 0}
seeds: [0, 1, 2]
