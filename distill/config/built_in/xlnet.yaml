# XLNet's objective (Yang et al., 2019): some tokens in a random order, with two streams of attention.
student: {sharing: none}
inherit: {embeddings: random, blocks: false}
losses:
  permuted: {}
