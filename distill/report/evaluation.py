"""The result of `decoct evaluate`, as a screen of text or in full as JSON. Imports no torch."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from compress.errors import first_few
from compress.task import TaskName, TaskSpec
from distill.host.formatting import format_table, printable
from distill.report.comparison import Comparison, PairedScores
from distill.report.quotes import Disagreement, Mistake, Quote, SuspectLabel
from distill.report.summary import unended_note
from distill.tasks.base import Score
from distill.tasks.breakdown import Calibration, ClassMetrics, Confusion, unscored_note
from distill.tasks.coverage import CoveragePoint
from distill.tasks.metrics import format_change, format_score
from distill.tasks.significance import PairedTest

VERDICTS = {"better": "better", "worse": "worse", "unclear": "no clear difference"}

# The most items of each kind that the text shows, and the most characters of each kind of cell.
_ROWS, _MATRIX_LABELS, _CONFUSIONS, _QUOTES = 10, 6, 5, 3
_NAME, _HEADING, _TEXT = 40, 13, 90
_COVERAGES = (0.25, 0.5, 0.7, 0.8, 0.9, 1.0)


@dataclass(frozen=True)
class Slice:
    """The score on the rows that share a value in the `--by` column. `name` is empty for a blank."""

    name: str
    score: float
    rows: int
    interval: tuple[float, float]
    teacher_score: float | None

    @classmethod
    def of(cls, name: str, score: Score) -> "Slice":
        return cls(name, score.score, score.rows, score.interval, score.teacher_score)


@dataclass(frozen=True)
class TrustedRows:
    """The `share` of the scored rows that the model marks `trusted`, and its score on those and on the rest.

    `unfamiliar_rows` are not trusted because of their text, whatever the score. `with_teacher` is the score
    on all rows when the teacher answers the rest. `unlabelled_share` is that of the rows with no label.
    """

    share: float
    trusted: Slice | None
    untrusted: Slice | None
    unfamiliar_rows: int
    with_teacher: float | None
    unlabelled_share: float | None

    @property
    def parts(self) -> list[Slice]:
        return [part for part in (self.trusted, self.untrusted) if part]


@dataclass(frozen=True, kw_only=True)
class Evaluation(Score):
    """A score and what lies behind it: against the gold or, if there is none, the teacher's answers.

    `measured_by` is the metric of `score`, even one that is called agreement; `agreement_by` is agreement's.
    `unscored` counts, by reason, the rows of the data that are not among `rows`. `suspect_labels` is None
    where none were looked for.
    """

    task: TaskName
    measured_by: str
    agreement_by: str
    cut_rows: int = 0
    classes: list[ClassMetrics]
    confusion: Confusion | None
    calibration: Calibration | None
    slices: list[Slice] = field(default_factory=list)
    disagreements: list[Disagreement] = field(default_factory=list)
    coverage: list[CoveragePoint]
    trust: TrustedRows | None
    mistakes: list[Mistake] = field(default_factory=list)
    suspect_labels: list[SuspectLabel] | None = None
    against: Comparison | None = None
    unended_rows: int | None = None
    unscored: dict[str, int] = field(default_factory=dict)

    @property
    def teacher_is_scored(self) -> bool:
        """Whether there is a teacher, and gold to score it on."""
        return self.teacher_score is not None and self.metric != "agreement"

    @property
    def truth(self) -> str:
        """The name of what the model's answers are compared with."""
        return "teacher" if self.metric == "agreement" else "gold"

    def coverage_at(self, shares: Sequence[float]) -> list[CoveragePoint]:
        """Returns the first point of `coverage` that reaches each share of the rows, without repeats."""
        reaching = ([each for each in self.coverage if each.coverage >= share] for share in shares)
        return list(dict.fromkeys(points[0] for points in reaching if points))


def as_json(result: Evaluation) -> str:
    found = {key: value for key, value in asdict(result).items() if value is not None}
    # A broken model gives NaN, for which JSON has no word.
    return json.dumps(json.loads(json.dumps(found), parse_constant=lambda _: None))


def as_text(result: Evaluation) -> str:
    sections = (
        *(_headline, _classes, _confusion, _calibration, _trust, _coverage, _slices),
        *(_mistakes, _suspect_labels, _disagreements, _comparison, _class_changes, _broken),
    )
    return "\n\n".join("\n".join(lines) for section in sections if (lines := section(result)))


def comparison_text(result: Evaluation) -> str:
    """Returns only the sections on the older model."""
    sections = [section(result) for section in (_comparison, _class_changes, _broken)]
    if result.metric == "agreement":
        sections[0].append("  The rows have no gold, so both are measured against the teacher's answers.")
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def _headline(result: Evaluation) -> list[str]:
    metric = result.measured_by
    score, interval = format_score(metric, result.score, 2), format_interval(metric, result.interval)
    lines = [f"{result.metric} {score} on {result.rows:,} rows (95% interval {interval})"]
    lines += unscored_note(result.unscored)
    if result.metric == "agreement":
        lines.append(f"The rows have no gold, so all is measured against the teacher; the score by {metric}.")
    elif result.teacher_score is not None and result.agreement is not None:
        agreement = format_score(result.agreement_by, result.agreement, 2)
        lines.append(f"teacher {format_score(metric, result.teacher_score, 2)}; agreement {agreement}")
    others = [f"{name} {format_score(name, each)}" for name, each in result.scores.items() if name != metric]
    if others:
        lines.append("; ".join(others))
    if result.cut_rows:
        rows = "1 row was" if result.cut_rows == 1 else f"{result.cut_rows:,} rows were"
        lines.append(f"{rows} cut at the model's maximum length.")
    lines += unended_note(result.unended_rows)
    return lines


def _classes(result: Evaluation) -> list[str]:
    classes = [each for each in result.classes if each.support]
    if not classes or _always_answered(result):
        return []
    chosen = classes if len(classes) <= _ROWS else sorted(classes, key=lambda each: each.f1)[:_ROWS]
    title = "class" if chosen is classes else f"weakest {_ROWS} of {len(classes):,} classes"
    rows = [[title, "precision", "recall", "F1", "support"]]
    if any(each.score is not None for each in classes):
        rows[0].append(f"answers' {result.measured_by}")
    for each in chosen:
        shares = [f"{share:.1%}" for share in (each.precision, each.recall, each.f1)]
        score = [] if each.score is None else [f"{each.score:.1%}"]
        rows.append([printable(each.label, _NAME), *shares, f"{each.support:,}", *score])
    return format_table(rows, "  ")


def _confusion(result: Evaluation) -> list[str]:
    if result.confusion is None or _always_answered(result):
        return []
    labels, counts = result.confusion.labels, result.confusion.counts
    truth = result.truth
    if len(labels) <= _MATRIX_LABELS:
        head = [f"{truth} \\ predicted", *(printable(label, _HEADING) for label in labels)]
        body = ([printable(labels[i], _NAME), *(f"{n:,}" for n in row)] for i, row in enumerate(counts))
        return format_table([head, *body], "  ")
    rows = [
        [f"{printable(gold, _NAME)} -> {printable(predicted, _NAME)}", f"{count:,}"]
        for gold, predicted, count in result.confusion.commonest()[:_CONFUSIONS]
    ]
    head = [f"commonest confusions, {truth} -> predicted", "count"]
    return format_table([head, *rows], "  ") if rows else []


def _calibration(result: Evaluation) -> list[str]:
    if result.calibration is None:
        return []
    sure, right = result.calibration.means()
    return [
        f"calibration error {result.calibration.error:.1%}: on average {sure:.1%} sure, and {right:.1%} right"
    ]


def _slices(result: Evaluation) -> list[str]:
    slices = result.slices
    if len(slices) <= _ROWS:
        return _slice_table(result, "slice", slices) if slices else []
    weakest = sorted(slices, key=lambda each: each.score)[:_ROWS]
    return _slice_table(result, f"weakest {_ROWS} of {len(slices):,} slices", weakest)


def _slice_table(result: Evaluation, title: str, slices: Sequence[Slice]) -> list[str]:
    metric = result.measured_by
    rows = [[title, result.metric, "95% interval", "rows", "teacher"]]
    for each in slices:
        cells = format_score(metric, each.score), format_interval(metric, each.interval), f"{each.rows:,}"
        teacher = format_score(metric, each.teacher_score or 0.0)
        rows.append([printable(each.name, _NAME) or "(blank)", *cells, teacher])
    return format_table(rows if result.teacher_is_scored else [row[:-1] for row in rows], "  ")


def _trust(result: Evaluation) -> list[str]:
    trust = result.trust
    if trust is None:
        return []
    lines = _slice_table(result, f"trusts {trust.share:.1%} of rows", trust.parts)
    if trust.with_teacher is not None:
        score = format_score(result.measured_by, trust.with_teacher, 2)
        lines.append(f"{result.metric} {score} if the teacher answers the rows that are not trusted")
    if trust.unlabelled_share is not None:
        lines.append(f"Of the rows with no label, it trusts {trust.unlabelled_share:.1%}.")
    return lines


def _coverage(result: Evaluation) -> list[str]:
    points, metric = result.coverage_at(_COVERAGES), result.measured_by
    if len(points) < 2:
        return []
    rows = [
        ["answering the surest", *(f"{each.coverage:.0%}" for each in points)],
        ["with a score from", *(format_threshold(each.min_score) for each in points)],
        [f"{result.metric} on those", *(format_score(metric, each.score) for each in points)],
    ]
    combined = [format_score(metric, each.with_teacher) for each in points if each.with_teacher is not None]
    if combined:
        rows.append(["on all, with the teacher", *combined])
    return format_table(rows, "  ")


def _comparison(result: Evaluation) -> list[str]:
    against, metric = result.against, result.measured_by
    if against is None:
        return []
    lines = _paired_scores(f"Against {printable(against.model, _NAME)}", metric, against)
    if against.fixed is not None and against.broken is not None:
        lines.append(f"  rows fixed {len(against.fixed):,}; rows broken {len(against.broken):,}")
    for title, labels in (("new labels", against.added), ("labels dropped", against.removed)):
        if labels:
            lines.append(f"  {title}: {printable(first_few(labels, _CONFUSIONS))}")
    if against.shared:
        lines += _paired_scores("On the labels that both have", metric, against.shared)
    return lines


def _paired_scores(title: str, metric: str, scores: PairedScores) -> list[str]:
    test = scores.test
    old, new = (format_score(metric, each, 2) for each in (scores.old_score, scores.score))
    change = (
        f"{format_change(metric, test.difference, 2)} (95% interval {format_changes(metric, test.interval)})"
    )
    return [
        f"{title}: {VERDICTS[scores.verdict]}, {old} -> {new} on {scores.rows:,} rows",
        f"  {change}; {format_test(test)}",
    ]


def _class_changes(result: Evaluation) -> list[str]:
    classes = result.against.classes if result.against else []
    changed = sorted((each for each in classes if each.change and each.support), key=lambda each: each.change)
    if not changed:
        return []
    title = "class"
    if len(changed) > _ROWS:
        title = f"worst and best of {len(changed):,} changes"
        changed = [*changed[: _ROWS // 2], *changed[-_ROWS // 2 :]]
    rows = [[title, "old F1", "new F1", "change", "support"]]
    for each in changed:
        cells = f"{each.old_f1:.1%}", f"{each.f1:.1%}", f"{100 * each.change:+.1f}", f"{each.support:,}"
        rows.append([printable(each.label, _NAME), *cells])
    return format_table(rows, "  ")


def _broken(result: Evaluation) -> list[str]:
    rows = (result.against.broken if result.against else None) or []
    return _quotes("Rows that broke:", rows, {"old": "old_answer", "new": "answer", result.truth: "gold"})


def _mistakes(result: Evaluation) -> list[str]:
    return _quotes(
        "The surest mistakes:",
        result.mistakes,
        {"model": "answer", result.truth: "gold", "score": "confidence"},
    )


def _suspect_labels(result: Evaluation) -> list[str]:
    rows = result.suspect_labels or []
    title = f"Labels that may be wrong, and are worth checking ({len(rows):,}):"
    return _quotes(title, rows, {"gold": "gold", "likelier": "suggested"})


def _disagreements(result: Evaluation) -> list[str]:
    shown = {"model": "answer", "teacher": "teacher_answer", "gold": "gold"}
    return _quotes("Where model and teacher disagree most:", result.disagreements, shown)


def _quotes(title: str, rows: Sequence[Quote], fields: Mapping[str, str]) -> list[str]:
    """Returns the first few rows, each with those of its `fields` that it has, by their captions."""
    lines = []
    for row in rows[:_QUOTES]:
        texts = [row.text] if row.pair is None else [row.text, row.pair]
        place = f"{printable(row.source, _NAME)}, line {row.line}"
        lines.append(f"{place}: {' | '.join(printable(text, _TEXT // len(texts)) for text in texts)}")
        values = {caption: getattr(row, name) for caption, name in fields.items()}
        shown = [
            f"{caption}: {printable(format_answer(value), _TEXT)}"
            for caption, value in values.items()
            if value is not None
        ]
        if len(joined := "   ".join(shown)) <= _TEXT:
            shown = [joined]
        lines += [f"  {each}" for each in shown if each]
    return [title, *lines] if lines else []


def format_answer(answer: Any) -> str:
    """Formats what `Task.readable` gives: a label, a number, or a list of labels, entities or texts."""
    if isinstance(answer, list):
        parts = (f"{each['text']} ({each['label']})" if isinstance(each, dict) else each for each in answer)
        return "; ".join(parts) or "(none)"
    return f"{answer:.3f}" if isinstance(answer, float) else answer


def format_threshold(min_score: float) -> str:
    """Formats a threshold rounded down, with the decimals that it takes to tell those near 1 apart."""
    decimals = 3 if min_score < 0.99 else 6
    return f"{math.floor(round(min_score * 10**decimals, 6)) / 10**decimals:.{decimals}f}"


def format_test(test: PairedTest) -> str:
    name = "McNemar's exact test" if test.name == "mcnemar" else "a paired permutation test"
    p_value = "p < 0.001" if test.p_value < 0.001 else f"p = {test.p_value:.3f}"
    return f"{p_value} by {name}"


def format_changes(metric: str, interval: tuple[float, float]) -> str:
    return " to ".join(format_change(metric, end).removesuffix(" points") for end in interval)


def _always_answered(result: Evaluation) -> bool:
    """Whether every question has an answer and got one, so that their tables would say nothing."""
    is_span = TaskSpec(result.task).output == "span"
    return is_span and result.classes[0].f1 == 1 and not result.classes[1].support


def format_interval(metric: str, interval: tuple[float, float]) -> str:
    return " to ".join(format_score(metric, end) for end in interval)
