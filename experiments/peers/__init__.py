"""What a user would pick in place of decoct, on the same rows and the same machine."""
