# TinyBERT's task-specific distillation (Jiao et al., 2020), with decoct's extras off.
# It differs from the paper and its code in that:
# - they start from a generally distilled student, and this from noise unless --student gives one;
# - they augment each row twenty times with BERT and GloVe, and this not at all;
# - they hold the learning rate constant in the layer stage, and this warms it up and lets it fall;
# - they read 128 tokens of a pair, so for pairs add --set data.max_length=128;
# - they set the layer stage's epochs by task, such as 10 for SST-2;
# - each mapped layer has its own projection here, and the MSE is a mean over real tokens only;
# - batches hold 1,024 tokens and not 32 rows, the optimiser is AdamW, and the last weights are exported.
teacher: {runtime: torch, components: 0}
data: {max_length: 64}
student: {preset: tinybert-4}
inherit: {embeddings: random, blocks: false}
transfer: {probes: 0, augmented: 0}
losses:
  embedding: {weight: 1}
  hidden: {weight: 1, layers: uniform}
  attention: {weight: 1, layers: uniform}
  soft: {weight: 1, temperature: 1}
training: {batch_tokens: 1024, warmup: 0.1}
stages:
  layers: {losses: [embedding, hidden, attention], epochs: 20, learning_rate: 5e-5}
  prediction: {losses: [soft], epochs: 3, learning_rate: 3e-5}
