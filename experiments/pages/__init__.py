"""The manual's tables and plots, from result files and code. `python -m experiments.pages` writes them."""
