"""A generator in torch, as the network that `compress.runtime.decoding` asks for."""

import numpy as np
import torch

from compress.model.decoder import Past
from compress.model.student import Student
from compress.runtime.steps import Source


class TorchSteps:
    """It runs on whichever device the student is."""

    def __init__(self, student: Student) -> None:
        self._student = student

    @torch.no_grad()
    def begin(self, source: Source | None) -> Past:
        return self._student.begin(source and (self._sent(source[0]), self._sent(source[1])))

    @torch.no_grad()
    def step(self, ids: np.ndarray, past: Past) -> tuple[np.ndarray, Past]:
        logits, past = self._student.step(self._sent(ids), past)
        return logits.float().cpu().numpy(), past

    def _sent(self, array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(array).to(self._student.token_table.device)
