import pytest

from distill.pipeline.finetuning import methods
from tests import toys


@pytest.fixture(scope="module", autouse=True)
def _brief_heads():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(methods, "HEAD_STEPS", (150, 150))
        yield


@pytest.fixture(scope="session")
def settings(teacher_folder):
    """A run of a second or two. The toy teacher's body is the assistant's base."""
    return toys.quick({"asking.base": teacher_folder, "transfer.augmented": 100, "training.epochs": 3})
