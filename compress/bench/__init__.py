"""Measures latency: the turns that models take, the ways to run them, and the names of the figures."""
