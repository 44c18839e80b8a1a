"""A student's tokenizer, trimmed from its teacher's. Imports no torch."""
