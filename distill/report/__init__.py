"""What the user reads: each command's figures, and their tables, cards, plots and pages."""
