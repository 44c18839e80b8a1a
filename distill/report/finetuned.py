"""The `metrics.json` and the model card of a fine-tuned teacher."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from distill.host.formatting import count, duration
from distill.readers.table import Table
from distill.report import card
from distill.report.asking import asking_notes
from distill.report.result import RunResult
from distill.report.shortfalls import Quote, in_quotes, lost_note, time_limit_note
from distill.report.summary import tfidf_note, truncation_note
from distill.tasks.base import Task
from distill.tasks.breakdown import unscored_note
from distill.tasks.metrics import format_score


@dataclass(frozen=True, kw_only=True)
class Finetuned(RunResult):
    """The metrics of a fine-tuned teacher."""

    base: str
    method: str
    # What a head on frozen features scores in transformers, which lacks its mix of layers.
    stock_score: float | None
    files: list[str]
    format: str = "transformers"
    # The digests of its validation and test rows, which it has not learnt.
    held_out: list[str] = field(default_factory=list)

    def description(self, quote: Quote = in_quotes) -> list[str]:
        score, low, high = (format_score(self.metric, each) for each in (self.score, *self.interval))
        model = "assistant" if self.asking else "teacher"
        lines = [
            f"The {model}'s {self.metric} is {score} on {self.rows:,} {self.scored_on} rows "
            f"(95% interval {low} to {high})."
        ]
        if self.stock_score is not None:
            lines.append(
                f"In transformers, with no layer mix, it is {format_score(self.metric, self.stock_score)}."
            )
        if self.tfidf_score is not None:
            lines.append(f"TF-IDF with a linear model scores {format_score(self.metric, self.tfidf_score)}.")
        return [
            *lines,
            *asking_notes(self.asking, quote),
            *lost_note(self.lost_classes, quote),
            *time_limit_note(self.cut_by_minutes),
            *unscored_note(self.unscored_rows),
            *tfidf_note(self, model),
            *truncation_note(self.cut_rows, self.scored_on),
            f"It has {count(self.params)} parameters, and took {duration(self.seconds)} on {self.device}.",
        ]


def teacher_card(result: Finetuned, task: Task, tables: Sequence[tuple[str, Table]]) -> str:
    how = "fine-tuned from" if result.method == "full" else "fitted on the frozen features of"
    taught = f", on the answers of {card.code(result.asking['teacher'])}" if result.asking else ""
    paragraphs = [
        f"---\npipeline_tag: {task.pipeline_tag}\nlibrary_name: transformers\ntags: [decoct]\n---",
        f"# {card.code(result.folder.name)}",
        card.opening(task.spec, task.labels, f"{how} {card.code(result.base)}{taught}"),
        " ".join(result.description(card.code)),
        *card.data(tables),
        "The terms of the base model and of the data may apply to it.",
    ]
    return "\n\n".join(paragraphs) + "\n"
