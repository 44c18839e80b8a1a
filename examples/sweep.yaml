# What do sharing and the hidden-state loss do?  decoct sweep examples/sweep.yaml --out ablation
teacher: distilbert/distilbert-base-uncased-finetuned-sst-2-english
settings:
  student.preset: micro
  training.epochs: 5
data:
  reviews: {train: reviews.csv, test: reviews-test.csv}
variants:
  default: {}
  no sharing: {student.sharing: none}
  no hidden loss: {losses.hidden.weight: 0}
  labels only: {recipe: labels-only}
seeds: [0, 1, 2]
