"""The benchmarks' tables and plots, from their result files. `python -m experiments.pages` writes them."""
