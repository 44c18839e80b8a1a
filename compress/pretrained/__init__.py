"""transformers' models: opening them, and turning them into students with the same outputs."""
