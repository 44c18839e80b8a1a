"""What the user reads: progress, the closing table and the model card."""
