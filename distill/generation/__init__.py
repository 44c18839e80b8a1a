"""What a generator adds to a run: what the teacher writes, the batches, and where a student starts."""
