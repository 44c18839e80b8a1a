"""A toy translator, and a student of it."""

import pytest

import decoct
from tests import toy_generators
from tests.distill.commands.generators.settings import QUICK, QUIET
from tests.toy_generators import PREFIX


@pytest.fixture(scope="session")
def home(tmp_path_factory):
    folder = toy_generators.write(tmp_path_factory.mktemp("generation"))
    known = {"translation_toy": {"prefix": PREFIX}, "summarization": {"prefix": "so:"}}
    toy_generators.save("t5", folder / "t5", noise=0.0, task_specific_params=known)
    toy_generators.save("gpt2", folder / "gpt2", noise=0.0)
    return folder


@pytest.fixture(scope="session")
def teacher(home):
    settings = QUIET | {"training.epochs": 14, "training.learning_rate": 0.015, "training.batch_tokens": 400}
    return decoct.finetune(
        home / "t5",
        home / "train.csv",
        home / "teacher",
        test=home / "test.csv",
        task="translation",
        prefix=PREFIX,
        settings=settings,
    )


@pytest.fixture(scope="session")
def student(home, teacher):
    """From the sources alone, and with the task and the prefix that the teacher has kept."""
    settings = QUICK | {"tracking.enabled": True}
    return decoct.distill(
        teacher.folder,
        home / "train.txt",
        home / "student",
        test=home / "test.csv",
        settings=settings,
        max_size="200kB",
    )
