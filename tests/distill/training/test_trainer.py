import pytest
import torch

from compress.model.shapes import Shape
from compress.model.student import Student
from distill.losses.base import Loss
from distill.losses.objective import Objective
from distill.training.checkpoint import load_checkpoint, save_checkpoint
from distill.training.trainer import schedule


def test_the_learning_rate_rises_and_then_falls_in_lines():
    assert [schedule(step, 6, warmup=1 / 3) for step in range(6)] == [0.5, 1, 1, 0.75, 0.5, 0.25]


@pytest.mark.parametrize("warmup", [0, 0.05, 1])
def test_a_single_step_still_learns(warmup):
    assert schedule(0, 1, warmup) == 1


def test_a_damaged_checkpoint_starts_again_with_a_warning(tmp_path, capsys):
    (tmp_path / "checkpoint").write_bytes(b"cut off")

    assert load_checkpoint(tmp_path / "checkpoint", torch.nn.Linear(1, 1)) == (0, {})
    assert "damaged" in capsys.readouterr().err


def test_a_checkpoint_of_other_shapes_starts_again_with_a_warning(tmp_path, capsys):
    def objective(outputs):
        student = Student(Shape(vocab_size=50).config(outputs=outputs, max_length=8))
        return Objective(student, {"gold": Loss.Settings()}, student.dimensions)

    old = objective(2)
    save_checkpoint(tmp_path / "checkpoint", 7, old, torch.optim.AdamW(old.parameters()))

    assert load_checkpoint(tmp_path / "checkpoint", objective(2))[0] == 7
    assert load_checkpoint(tmp_path / "checkpoint", objective(3))[0] == 0
    assert "other shapes" in capsys.readouterr().err
