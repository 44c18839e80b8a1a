"""A source that has been read whole: its examples, a description, and a digest of its content."""

import hashlib
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from compress.errors import first_few
from distill.readers.examples import Example
from distill.readers.labels import count_labels

SHOWN = 10

_NUMBER = re.compile(r"[-+]?\d*\.?\d+(e[-+]?\d+)?", re.IGNORECASE)


@dataclass(frozen=True)
class Table:
    """The examples of one source, and how it was read. A column goes by its name, else by its number.

    `glue` is "cola", "mrpc", "stsb", "qqp", "mnli" or "qnli" where the layout is that file's and no other's.
    """

    name: str
    examples: list[Example]
    format: str
    text_column: str | None
    label_column: str | None
    skipped: list[int]
    digest: str
    pair_column: str | None = None
    glue: str | None = None
    # The lines of rows that were left out, by reason, such as "rejected" or "totals".
    left_out: dict[str, list[int]] = field(default_factory=dict)
    # Every column's name; blank where there is no header.
    names: list[str] = field(default_factory=list)
    # The columns of a teacher's answers, if any row has one, and what their numbers were, such as "logits".
    answer_columns: list[str] = field(default_factory=list)
    answer_scale: str | None = None
    # Whether each label has a probability of its own: as the task says, or else as the answers show.
    answers_are_multi_label: bool = False

    def describe(self, *, expects_labels: bool = True) -> str:
        """Says how the source was read. Without `expects_labels`, it does not say that labels are lacking."""
        rows = "row" if len(self.examples) == 1 else "rows"
        lines = [f"{self.name}: {self.format}, {len(self.examples):,} {rows}"]
        if self.text_column is not None:
            pair = "" if self.pair_column is None else f"; pair column: {self.pair_column}"
            label = "none" if self.label_column is None else self.label_column
            label = "" if self.answer_columns and self.label_column is None else f"; label column: {label}"
            answers = f"; answers in: {first_few(self.answer_columns, SHOWN)}" if self.answer_columns else ""
            lines.append(f"text column: {self.text_column}{pair}{label}{answers}")
        gold = [example for example in self.examples if example.has_gold]
        without = len(self.examples) - len(gold)
        rest = f"; {without:,} without a label" if without else ""
        if gold:
            lines.append(_describe_gold(gold) + rest)
        if self.answer_columns:
            lines.append(self._describe_answers())
        elif expects_labels and not gold:
            lines.append("labels: none")
        if groups := [example.group for example in self.examples if example.group is not None]:
            lines.append(f"slices: {_counted(groups)}")
        if self.skipped:
            numbers = first_few([str(line) for line in self.skipped], SHOWN)
            lines.append(f"skipped: {len(self.skipped):,} (no text, or a title or header), at line {numbers}")
        for reason, left in self.left_out.items():
            numbers = first_few([str(line) for line in left], SHOWN)
            lines.append(f"left out: {len(left):,} ({reason}), at line {numbers}")
        return "\n".join(lines)

    def _describe_answers(self) -> str:
        """Counts each answer's likeliest label or, with several a row, those that are likelier than not."""
        answers = [dict(each.probabilities) for each in self.examples if each.probabilities is not None]
        if self.answers_are_multi_label:
            labels = [name for answer in answers for name in answer if answer[name] >= 0.5]
            parts = [_counted(labels) or "none", f"multi-label, {len(labels) / len(answers):.1f} a row"]
        else:
            parts = [_counted(max(answer, key=answer.__getitem__) for answer in answers)]
        if self.answer_scale != "probabilities":
            parts.append(f"from {self.answer_scale}")
        if unanswered := len(self.examples) - len(answers):
            parts.append(f"{unanswered:,} unanswered")
        return f"a teacher's answers, not gold: {'; '.join(parts)}"


def digest(examples: Iterable[Example]) -> str:
    """Hashes the examples' texts, gold and answers. Stored runs know their data by it: do not change it."""
    state = hashlib.sha256()
    for example in examples:
        label = example.label or ""
        state.update(f"{len(example.text)},{len(label)}:{example.text}{label}".encode())
        rest: tuple[object, ...] = (example.pair, example.labels, example.tags, example.answers)
        rest += () if example.targets is None else (example.targets,)
        if any(part is not None for part in rest):
            state.update(json.dumps(rest).encode())
        if example.probabilities is not None:
            state.update(json.dumps({"probabilities": example.probabilities}).encode())
    return state.hexdigest()


def _describe_gold(gold: list[Example]) -> str:
    if gold[0].targets is not None:
        return f"targets: {sum(len(example.targets or ()) for example in gold):,} for {len(gold):,} rows"
    if gold[0].answers is not None:
        answerable = sum(bool(example.answers) for example in gold)
        return f"answers: {answerable:,} answerable, {len(gold) - answerable:,} with no answer"
    if gold[0].tags is not None:
        tags = [tag for example in gold for tag in example.tags or ()]
        return f"tags: {_counted(tag for tag in tags if tag != 'O') or 'all O'}; {len(tags):,} words"
    labels = [example.label for example in gold if example.label is not None]
    if len(labels) < len(gold):
        labels += [label for example in gold for label in example.labels or ()]
        return f"labels: {_counted(labels) or 'none'}; {len(labels) / len(gold):.1f} a row"
    if any("." in label for label in labels) and all(map(_NUMBER.fullmatch, labels)):
        numbers = list(map(float, labels))
        return f"labels: numbers from {min(numbers):g} to {max(numbers):g}"
    return f"labels: {_counted(labels)}"


def _counted(names: Iterable[str]) -> str:
    counts = count_labels(names)
    return first_few([f"{name} ({count:,})" for name, count in counts.most_common()], SHOWN)
