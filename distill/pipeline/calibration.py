"""Calibrates a trained student's scores, and fits its decision rule and what says whether to trust it."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy.optimize import minimize
from tokenizers import Tokenizer
from torch import Tensor

from compress import cost
from compress.model.choices import choices
from compress.model.heads import pool
from compress.model.outputs import LOGITS
from compress.model.student import Student
from compress.runtime.predictor import BATCH_TOKENS, equal_length_batches
from compress.task import Trust, flat
from distill.data.batches import batch_inputs
from distill.data.rows import Rows
from distill.data.splits import NEAR_DUPLICATE, OverlapIndex
from distill.data.tokens import Ragged, encode
from distill.pipeline.data import PreparedData
from distill.pipeline.evaluator import Evaluator
from distill.teachers.backbone import torch_predictor

# With fewer rows than this, a temperature would be fitted to noise.
_FEWEST_ROWS = 20
_TEMPERATURES = (0.2, 20.0)
# The prototypes are fitted on as many training tokens as these FLOPs buy, within limits.
_PROTOTYPE_FLOPS, _PROTOTYPE_TOKENS = 1e11, (20_000, 150_000)
_COUNTED_ROWS, _QUANTILES = 200_000, 41
_MOST_WORDS_LEFT_OUT = 0.1
_NOISE_IN_F1 = 0.01


@torch.no_grad()
def calibrate(
    student: Student, tokenizer: Tokenizer, evaluator: Evaluator, rescale: bool = True
) -> dict[str, Any]:
    """Fits the student to its validation rows, in place, and returns what its scores then rest on.

    They are calibrated to gold if enough rows have it, and else to the teacher. Without `rescale` they stay.
    """
    data, task = evaluator.data, evaluator.data.task
    if not (task.calibrates and data.corpus.val):
        return {}
    student.eval()
    rows = evaluator.selection_sample()
    rows = rows.take(_unlike_training_rows(rows, data))
    has_gold = is_calibrated_to_gold(rows)
    judged = rows if has_gold else Rows(rows.texts, evaluator.teacher_decisions(rows))
    judged = judged.take(np.flatnonzero(judged.labelled))

    report: dict[str, Any] = {}
    if rescale and len(judged) < _FEWEST_ROWS:
        report["note"] = f"Its scores are not calibrated, which takes {_FEWEST_ROWS} validation rows."
    elif rescale:
        harder = _without_memorised_words(judged, evaluator) if has_gold else None
        temperature = _fit_temperature(student, tokenizer, data, harder or judged)
        basis = "the labels of" if has_gold else "agreement with the teacher on"
        note = f"Its scores are calibrated to {basis} {len(judged):,} validation rows."
        if harder:
            note += " The teacher seems to know those rows, so the words that only they have were left out."
        report = {
            "to": "gold" if has_gold else "teacher",
            "rows": len(judged),
            "temperature": temperature,
            "note": note,
        }
    if task.spec.output == "tags" and judged:
        _choose_decoding(student, tokenizer, data, judged)
    if task.spec.has_classes:
        spec = student.config.task
        if spec.output == "labels" and judged:
            logits = torch_predictor(student, tokenizer, task.labels).outputs(judged.texts)
            spec = task.calibrate(spec, logits, judged.labels)
        trust = _fit_familiarity(student, tokenizer, data, rows) if student.config.prototypes else None
        student.config = replace(student.config, task=replace(spec, trust=trust))
    return report


def is_calibrated_to_gold(rows: Rows) -> bool:
    """Whether enough of these validation rows have gold, so that the teacher need not answer them."""
    return bool(rows.labelled.sum() >= min(_FEWEST_ROWS, len(rows)))


def _unlike_training_rows(rows: Rows, data: PreparedData) -> np.ndarray:
    """Returns the validation rows that are no phrase or near-copy of a training row, if enough are not.

    Those are too easy to calibrate on. Rows that decoct held out itself have no such relatives in training.
    """
    everything = np.arange(len(rows))
    if not data.inputs.val:
        return everything
    texts = [*rows.texts, *data.corpus.train.texts[:_COUNTED_ROWS]]
    index = OverlapIndex([flat(text).casefold() for text in texts])
    unlike = everything[[index.related(row, NEAR_DUPLICATE).max() < len(rows) for row in range(len(rows))]]
    return unlike if len(unlike) >= _FEWEST_ROWS else everything


def _without_memorised_words(rows: Rows, evaluator: Evaluator) -> Rows | None:
    """Returns the rows without the words that no training row has, if the teacher was trained on them.

    Such a teacher has learnt those words from these very rows, and has passed that on through the single
    words of the transfer set. Where they are many, the rows stay whole, or they would be far too hard.
    """
    data = evaluator.data
    if (
        not data.task.spec.has_classes
        or data.task.spec.pairs
        or not evaluator.teacher_knows_validation_rows()
    ):
        return None
    known = {
        word for text in data.corpus.train.texts[:_COUNTED_ROWS] for word in flat(text).casefold().split()
    }
    words = [flat(text).split() for text in rows.texts]
    kept = [[word for word in row if word.casefold() in known] or row for row in words]
    if not 0 < 1 - sum(map(len, kept)) / sum(map(len, words)) <= _MOST_WORDS_LEFT_OUT:
        return None
    return replace(rows, texts=[" ".join(row) for row in kept])


def _fit_temperature(student: Student, tokenizer: Tokenizer, data: PreparedData, rows: Rows) -> float:
    """Scales the last layer by the temperature that is likeliest on the rows' labels (Guo et al., 2017).

    Several labels a row also get a common offset. The labels are smoothed as in Platt (1999), so that a
    student that is right on every row does not become certain.
    """
    spec, pieces = student.config.task, data.task.for_training(rows, (), tokenizer)
    gold = data.task.targets(pieces, tokenizer)
    labels = torch.from_numpy(gold.values if isinstance(gold, Ragged) else gold).long().flatten()
    if spec.per_token:
        logits = torch.cat(_run(student, encode(tokenizer, pieces.texts))[1])
    else:
        # As the model answers, with a long text in all its windows.
        logits = torch.from_numpy(torch_predictor(student, tokenizer, data.task.labels).outputs(pieces.texts))
    options = (logits if spec.per_token else choices(spec, logits)[0].flatten(0, 1))[labels >= 0].double()
    smoothing, has_offset = 1 / (len(options) + 2), spec.output == "labels"

    def loss(values: np.ndarray) -> float:
        shifted = options * np.exp(-values[0]) + (torch.tensor([0.0, values[1]]) if has_offset else 0.0)
        return float(
            torch.nn.functional.cross_entropy(shifted, labels[labels >= 0], label_smoothing=smoothing)
        )

    bounds = [np.log(_TEMPERATURES), (-5, 5) if has_offset else (0, 0)]
    log_temperature, offset = minimize(loss, np.zeros(2), bounds=bounds).x.tolist()
    # Rounded, so that the optimiser's last bits do not reach the weights.
    temperature, last = float(f"{np.exp(log_temperature):.3g}"), student.head.classifier
    last.weight /= temperature
    last.bias.div_(temperature).add_(round(offset, 2))
    return temperature


def _choose_decoding(student: Student, tokenizer: Tokenizer, data: PreparedData, rows: Rows) -> None:
    """Has a tagger forbid illegal tag sequences, unless that clearly lowers its score on the rows.

    It does for a model of IOB1, whose labels look like BIO's though its entities begin with I.
    """
    task, free = data.task, student.config
    scores = []
    for constrained in (False, True):
        student.config = replace(free, task=replace(free.task, constrained=constrained))
        decisions = task.decisions(torch_predictor(student, tokenizer, task.labels), rows)
        scores.append(task.measure(decisions, rows.labels, task.agreement_metric))
    if scores[1] < scores[0] - _NOISE_IN_F1:
        student.config = free


def _fit_familiarity(student: Student, tokenizer: Tokenizer, data: PreparedData, held_out: Rows) -> Trust:
    """Fits the familiarity output to the training rows, and returns its quantiles on the held-out ones."""
    config, head = student.config, student.familiarity
    train = encode(tokenizer, data.corpus.train.texts[:_COUNTED_ROWS])
    tokens = np.clip(_PROTOTYPE_FLOPS / cost.flops(config, 1), *_PROTOTYPE_TOKENS)
    pooled, logits = _run(student, train.take(np.arange(max(1, train.prefix_within(tokens)))))
    head.cpu().fit_prototypes(torch.stack(pooled), torch.stack(logits).argmax(1))

    counts = np.zeros(config.vocab_size, np.int64)
    for row in train:
        # A token that a row repeats counts once.
        counts[row] += 1
    ids = encode(tokenizer, held_out.texts)
    states = torch.stack(_run(student, ids)[0])
    head.fit_tokens(counts, tokenizer.encode("", "").ids, list(ids), head.similarity(states))
    values = head(states, *map(torch.from_numpy, ids.padded(np.arange(len(ids))))).numpy()
    # Weibull's ranks are the ones that a new row falls below as often as they say.
    quantiles = np.quantile(values, np.linspace(0, 1, _QUANTILES), method="weibull")
    return Trust(tuple(round(value, 4) for value in quantiles.tolist()))


def _run(student: Student, ids: Ragged) -> tuple[list[Tensor], list[Tensor]]:
    """Returns each row's pooled state and its logits, on the CPU."""
    pooled, logits = [torch.empty(0)] * len(ids), [torch.empty(0)] * len(ids)
    for rows in equal_length_batches(ids.lengths, BATCH_TOKENS):
        tokens, mask, segments = batch_inputs(ids, rows, student.token_table.device)
        states = student.encoder(student.embeddings(tokens, segments), mask, LOGITS)[0]
        results = pool(states, mask, student.config.pooling).cpu(), student.head(states, mask).cpu()
        for row, state, output in zip(rows.tolist(), *results, strict=True):
            pooled[row], logits[row] = state, output
    return pooled, logits
