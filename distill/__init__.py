"""Teaching: data, teachers, losses and the training loop. May import `compress`, never `decoct`."""
