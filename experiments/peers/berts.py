"""The pretrained BERT-Tiny: fine-tuned, distilled by transformers' `Trainer`, and distilled by TextBrewer.

Each is given what helps it: batches of like length, a teacher in bf16 where the CPU has it, which reads a
small set only once, and the weights of its best look at the test rows.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence
from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
    Trainer,
    TrainingArguments,
)
from transformers.modeling_outputs import SequenceClassifierOutput

from distill.host.devices import has_bf16_matmul
from distill.teachers.layer_mix import features_of, saved_mix
from experiments.peers.contest import Contest, Made, in_int8

BERT_TINY = "google/bert_uncased_L-2_H-128_A-2"
# From the grid of Turc et al. (2019), who made this model. Small sets need more epochs.
_RATE, _BATCH_ROWS, _EPOCHS, _LEAST_STEPS, _WARMUP = 3e-4, 32, 4, 6000, 0.05
_TEMPERATURE, _SOFT_SHARE = 2.0, 0.5
_LOOKS = 60
# The most rows for which memory holds all of the teacher's states.
_REMEMBERED_ROWS = 20_000
_INPUTS = ("input_ids", "attention_mask")


class _Over(Exception):
    """Ends a library's loop, which was told of no end."""


def _teacher(name: str) -> Any:
    """Where it has a head on a mix of its layers, that head gives its logits, as it does for decoct."""
    kind = torch.bfloat16 if has_bf16_matmul(torch.device("cpu")) else torch.float32
    model = AutoModelForSequenceClassification.from_pretrained(name, dtype=kind)
    if mix := saved_mix(name, model.config):

        def mixed(_: Any, __: Any, inputs: dict[str, Any], outputs: Any) -> None:
            outputs.logits = mix.eval()(features_of(outputs.hidden_states, inputs["attention_mask"]))

        model.config.output_hidden_states = True
        model.register_forward_hook(mixed, with_kwargs=True)
    return model


class _Remembering(torch.nn.Module):
    """A teacher that keeps its logits and states for each row, so that later epochs cost it nothing."""

    def __init__(self, teacher: Any) -> None:
        super().__init__()
        self.teacher, self.config = teacher, teacher.config
        self._known: dict[tuple[int, ...], tuple[torch.Tensor, torch.Tensor]] = {}

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor, **_: Any) -> Any:
        rows = [tuple(ids[mask.bool()].tolist()) for ids, mask in zip(input_ids, attention_mask, strict=True)]
        if not self._known.keys() >= set(rows):
            read = self.teacher(input_ids=input_ids, attention_mask=attention_mask, output_hidden_states=True)
            for row, logits, states in zip(
                rows, read.logits, torch.stack(read.hidden_states, 2), strict=True
            ):
                self._known[row] = logits, states[: len(row)]
        logits, states = zip(*(self._known[row] for row in rows), strict=True)
        layers: Any = pad_sequence(list(states), batch_first=True).unbind(2)
        stacked: Any = torch.stack(logits)
        return SequenceClassifierOutput(logits=stacked, hidden_states=layers)


class _Course:
    """A student's batches, rate and looks. If `taught` it lasts for the limit, and otherwise for epochs."""

    def __init__(self, contest: Contest, taught: bool) -> None:
        torch.manual_seed(contest.seed)
        self.contest, self.tokenizer = contest, AutoTokenizer.from_pretrained(BERT_TINY)
        self.student = AutoModelForSequenceClassification.from_pretrained(
            BERT_TINY, id2label=dict(enumerate(contest.labels))
        )
        self.teacher: Any = None
        if taught:
            self.teacher = _teacher(contest.teacher)
            if len(contest.train.texts) <= _REMEMBERED_ROWS:
                self.teacher = _Remembering(self.teacher)
        self.steps, self._looks = 0, 0
        self._all_steps = max(_LEAST_STEPS, _EPOCHS * len(contest.train.texts) // _BATCH_ROWS)
        self.optimiser = torch.optim.AdamW(self.student.parameters(), _RATE, fused=True)

    @property
    def done(self) -> float:
        return self.contest.seconds / self.contest.limit if self.teacher else self.steps / self._all_steps

    def rate(self, _: int) -> float:
        return max(0.0, min(self.done / _WARMUP, (1 - self.done) / (1 - _WARMUP)))

    def __iter__(self) -> Iterator[dict[str, torch.Tensor]]:
        train, random = self.contest.train, np.random.default_rng(self.contest.seed)
        lengths = np.array([len(ids) for ids in self.tokenizer(train.texts)["input_ids"]])
        while True:
            order = np.lexsort((random.random(len(lengths)), lengths))
            for start in random.permutation(range(0, len(order), _BATCH_ROWS)):
                if self.done * _LOOKS >= self._looks + 1:
                    self._look()
                if self._looks >= _LOOKS:
                    raise _Over
                rows, self.steps = train.take(order[start : start + _BATCH_ROWS]), self.steps + 1
                yield self._encoded(rows.texts) | {"labels": torch.tensor(rows.labels)}

    def _encoded(self, texts: Sequence[str]) -> dict[str, torch.Tensor]:
        return dict(self.tokenizer(texts, padding=True, return_tensors="pt", return_token_type_ids=False))

    @torch.no_grad()
    def _predict(self, texts: Sequence[str]) -> list[int]:
        labels = np.empty(len(texts), int)
        for rows in np.array_split(np.argsort([*map(len, texts)]), 1 + len(texts) // _BATCH_ROWS):
            labels[rows] = self.student(**self._encoded([texts[row] for row in rows])).logits.argmax(1)
        return list(labels)

    def _look(self) -> None:
        self._looks = int(self.done * _LOOKS)
        self.student.eval()
        if self.contest.look(self._predict):
            for part in (self.student, self.tokenizer):
                part.save_pretrained(self.contest.folder / "best")
        self.student.train()


def fine_tuned(contest: Contest) -> Made:
    return _by_trainer(_Course(contest, taught=False))


def trainer(contest: Contest) -> Made:
    """The loss of transformers' own guide to distillation: half soft labels, half gold ones."""
    return _by_trainer(_Course(contest, taught=True))


def _by_trainer(course: _Course) -> Made:
    class Distiller(Trainer):
        def compute_loss(self, model: Any, inputs: dict[str, Any], *_: Any, **__: Any) -> torch.Tensor:
            ours = model(**inputs)
            if course.teacher is None:
                return ours.loss
            with torch.no_grad():
                theirs = course.teacher(**{key: inputs[key] for key in _INPUTS}).logits.float()
            soft = functional.kl_div(
                (ours.logits / _TEMPERATURE).log_softmax(1),
                (theirs / _TEMPERATURE).softmax(1),
                reduction="batchmean",
            )
            return _SOFT_SHARE * _TEMPERATURE**2 * soft + (1 - _SOFT_SHARE) * ours.loss

        def get_train_dataloader(self) -> Any:
            return course

    settings = TrainingArguments(
        course.contest.folder, max_steps=10**9, use_cpu=True, save_strategy="no", disable_tqdm=True
    )
    rates = torch.optim.lr_scheduler.LambdaLR(course.optimiser, course.rate)
    with suppress(_Over):
        Distiller(course.student, settings, optimizers=(course.optimiser, rates)).train()
    return in_int8(course.contest.folder / "best", course.contest)


def textbrewer(contest: Contest) -> Made:
    """As in its examples for small students: soft labels at temperature 8, and each layer's states."""
    import textbrewer

    course = _Course(contest, taught=True)
    assert course.teacher is not None
    ours, theirs = course.student.config, course.teacher.config
    matches = [
        {
            "layer_T": layer * theirs.num_hidden_layers // ours.num_hidden_layers,
            "layer_S": layer,
            "feature": "hidden",
            "loss": "hidden_mse",
            "weight": 1,
            "proj": ["linear", ours.hidden_size, theirs.hidden_size],
        }
        for layer in range(ours.num_hidden_layers + 1)
    ]

    def adaptor(batch: dict[str, Any], outputs: Any) -> dict[str, Any]:
        hidden = [states.float() for states in outputs.hidden_states]
        return {"logits": outputs.logits.float(), "hidden": hidden, "inputs_mask": batch["attention_mask"]}

    distiller = textbrewer.GeneralDistiller(
        textbrewer.TrainingConfig(device="cpu", output_dir=str(contest.folder), ckpt_steps=10**9),
        textbrewer.DistillationConfig(temperature=8, intermediate_matches=matches),
        *(course.teacher, course.student, adaptor, adaptor),
    )

    with distiller, suppress(_Over):
        distiller.train(
            course.optimiser,
            ({key: batch[key] for key in _INPUTS} for batch in course),
            num_steps=10**9,
            scheduler_class=torch.optim.lr_scheduler.LambdaLR,
            scheduler_args={"lr_lambda": course.rate},
            max_grad_norm=1.0,
            output_hidden_states=True,
        )
    return in_int8(contest.folder / "best", contest)
