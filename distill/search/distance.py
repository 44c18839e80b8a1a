"""A student's distance from its teacher on held-out rows, by which a search ranks its trials.

It uses every probability of thousands of rows, so between seeds it moves far less than accuracy does.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from scipy.optimize import minimize
from tokenizers import Tokenizer
from torch import Tensor

from compress.errors import DecoctError
from compress.model.choices import choices
from compress.model.outputs import LOGITS
from compress.runtime.folder import GRAPH
from compress.runtime.predictor import BATCH_TOKENS, equal_length_batches
from compress.runtime.session import feed, open_session
from compress.task import Input, TaskSpec
from distill.config.recipe import Recipe
from distill.config.sections import TransferSettings
from distill.data.tokens import align, encode
from distill.losses.labels import auto_temperature
from distill.pipeline.context import Context
from distill.teachers.dataset import DistillationDataset
from distill.transfer.building import TransferSet

# The validation rows are made up to this many with augmented ones, at most a tenth of the transfer set.
_ROWS, _MOST_SHARE = 3000, 0.1
_MOST_TOKENS = 100_000
# A student's logits, its teacher's, and the mask of their tokens.
Logits = tuple[Tensor, Tensor, Tensor | None]


def has_distance(recipe: Recipe, task: TaskSpec) -> bool:
    """Whether the student learns its teacher's probabilities for given rows."""
    return "soft" in recipe.losses and not (task.continuous or task.generates)


def extra_rows(context: Context, transfer: TransferSet) -> int:
    """Returns how many augmented rows to hold out. Real rows are scarce, and the teacher may know them."""
    return int(np.clip(_ROWS - len(context.data.corpus.val), 0, _MOST_SHARE * len(transfer.rows)))


class Distance:
    """Measures exported students on the validation rows and on `extra` rows, which no trial trains on."""

    def __init__(self, recipe: Recipe, context: Context, extra: Sequence[Input]) -> None:
        self._context, data = context, context.data
        val = data.task.for_training(context.evaluator.selection_sample(), (), data.tokenizer)
        rows = val.with_unlabelled(list(extra))
        ids = encode(data.tokenizer, rows.texts)
        kept = np.arange(max(1, ids.prefix_within(_MOST_TOKENS)))
        self._rows = TransferSet(rows.take(kept), ids.take(kept), range(0), TransferSettings())
        teacher, _ = context.teacher.start(recipe.teacher, LOGITS)
        self._outputs = teacher.label(self._rows.encoded)
        self._temperature = auto_temperature(torch.from_numpy(self._outputs.logits), data.task.spec)

    def __len__(self) -> int:
        return len(self._rows.rows)

    def of(self, folder: Path, tokenizer: Tokenizer) -> float:
        """Returns the distance of the folder's graph, so that its precision counts too."""
        context, texts = self._context, self._rows.rows.texts
        ids, places = encode(tokenizer, texts), align(tokenizer, context.data.tokenizer, texts)
        cpu, no_gold = torch.device("cpu"), np.zeros(len(texts))
        dataset = DistillationDataset(
            self._rows, ids, places, context.backbone, self._outputs, cpu, targets=no_gold
        )
        session, logits = open_session(folder / GRAPH, 1), list[Logits]()
        for rows in equal_length_batches(ids.lengths, BATCH_TOKENS):
            batch, teacher = dataset.batch(rows, LOGITS)
            segments = None if batch.segments is None else batch.segments.numpy()
            [own] = session.run(["logits"], feed(batch.ids.numpy(), batch.mask.long().numpy(), segments))
            logits.append((torch.from_numpy(own), teacher.logits, batch.mask))
        return distance(context.data.task.spec, logits, self._temperature)


def distance(task: TaskSpec, batches: Sequence[Logits], temperature: float) -> float:
    """Returns 100 times the mean KL divergence from the teacher, softened by `temperature`.

    Calibration scales and shifts a student's logits, so they get the scale and the shift that suit them best.
    """
    wanted = [(choices(task, theirs, mask)[0] / temperature).log_softmax(-1) for _, theirs, mask in batches]

    def divergence(values: np.ndarray) -> tuple[float, np.ndarray]:
        fitted = torch.tensor(values, dtype=torch.float32, requires_grad=True)
        terms = []
        for (ours, _, mask), log_p in zip(batches, wanted, strict=True):
            logits, real = choices(task, ours * fitted[0] / temperature + fitted[1], mask)
            terms.append((log_p.exp() * (log_p - logits.log_softmax(-1))).sum(-1)[real])
        mean = 100 * torch.cat(terms).mean()
        return mean.item(), torch.autograd.grad(mean, fitted)[0].double().numpy()

    if not all(ours.isfinite().all() for ours, _, _ in batches):
        raise DecoctError("The exported student's logits are not finite numbers.")
    # Its logarithm is taken, so it stays above zero.
    return round(max(1e-4, minimize(divergence, np.array([1.0, 0.0]), jac=True, method="L-BFGS-B").fun), 4)
