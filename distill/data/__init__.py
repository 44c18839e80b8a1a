"""From files to batches. Reading a file imports no torch, since `predict` does it too."""
