"""What the tests of generators run their commands with."""

from tests import toy_generators

QUIET = {"tracking.enabled": False}
QUICK = QUIET | {"student.preset": "gen-nano", "transfer.augmented": 0, "training.epochs": 5}
QUICK |= {"training.batch_tokens": 300, "data.max_length": 32}
TEXTS = toy_generators.sources(660)[600:]
