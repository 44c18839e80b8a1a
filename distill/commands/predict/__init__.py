"""`decoct predict`: the answers that were asked for, and the files that take them."""
