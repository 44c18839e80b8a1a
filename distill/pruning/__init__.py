"""Pruning as a stage of training: the student that it starts from, and the cuts on the way to the budget."""
