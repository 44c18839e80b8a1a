"""A loss from outside. Use it with: --plugin examples/cosine_loss.py --set losses.cosine.weight=1"""

import torch

import decoct


@decoct.register_loss("cosine")
class Cosine(decoct.Loss):
    """Turns each token's last state towards the teacher's."""

    def __init__(self, settings, student, teacher):
        super().__init__(settings, student, teacher)
        self.ours, self.theirs = student.depth, teacher.depth
        self.student_signals = decoct.Signals(hidden=(self.ours,))
        self.teacher_signals = decoct.Signals(hidden=(self.theirs,))
        self.project = torch.nn.Linear(student.width, teacher.width)

    def forward(self, student, teacher, batch):
        ours, theirs = self.project(student.hidden[self.ours]), teacher.hidden[self.theirs]
        distance = 1 - torch.cosine_similarity(ours, theirs, dim=-1)
        return (distance * batch.mask).sum() / batch.mask.sum()
