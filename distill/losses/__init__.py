"""What a student is trained to minimise. Each term is unweighted, and ignores padding by position."""
