"""Makes a teacher from a base model and labelled rows, in the one training loop."""
