# ALBERT-base's shape and fine-tuning settings (Lan et al., 2020), with decoct's extras off.
# It differs from the paper in that:
# - the paper pretrains, and this starts from noise unless you give --student albert/albert-base-v2;
# - the paper has no teacher, and this adds soft labels to the gold ones, on the teacher's vocabulary;
# - it trains for 10 epochs of 1,024-token batches, and has no dropout before the classifier.
teacher: {runtime: torch, components: 0}
data: {max_length: 512}
student: {preset: albert}
inherit: {embeddings: random, blocks: false}
transfer: {probes: 0, augmented: 0}
losses:
  gold: {weight: 1}
  soft: {weight: 1, temperature: 1}
training: {epochs: 10, learning_rate: 1e-5, batch_tokens: 1024, warmup: 0.06}
