"""Benchmarks, with their result files. Not installed."""
