"""From a file, or data in memory, to examples. Imports no torch, since `predict` reads files too."""
