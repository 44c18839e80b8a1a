"""From examples to the transfer set: the split into a corpus, then probes and augmented rows."""
