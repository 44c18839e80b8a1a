"""The metrics of an export, which are also its `metrics.json`, and its card for the Hub. Imports no torch."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import yaml

from compress.export.settings import NATIVE_FORMATS
from compress.model.config import StudentConfig
from compress.paths import expanded
from compress.pretrained.files import hub_parts
from distill.host.formatting import count, size
from distill.host.progress import warn
from distill.report import card
from distill.report.guarantee import guarantee_notes
from distill.report.origin import first_teacher, is_local, licence_of, public_name, saved_section
from distill.report.result import StoredMetrics
from distill.report.summary import quantisation_note
from distill.tasks import TASKS
from distill.tasks.metrics import format_score


@dataclass(frozen=True)
class Export(StoredMetrics):
    """An export's result. `score` is of its files on `--test`, or else the run's, of the float weights."""

    format: str
    precision: str
    params: int
    bytes: int
    quantisation: dict[str, Any]
    request: str
    scored_as: str
    metric: str | None = None
    score: float | None = None
    rows: int | None = None
    scored_on: str | None = None
    task: str = "classification"
    guarantee: dict[str, Any] = field(default_factory=dict)
    # The digests of the files that the model was trained, calibrated or quantised on.
    learnt_from: list[str] = field(default_factory=list)

    def description(self) -> list[str]:
        weights = f"{count(self.params)} parameters in {self.precision}"
        lines = [f"{weights}, for {self.format}: {size(self.bytes)}."]
        if self.score is not None:
            rows = f"{self.rows:,} {self.scored_on} rows"
            score = format_score(str(self.metric), self.score)
            lines.append(f"Its {self.metric} is {score} on {rows}, in {self.scored_as}.")
        if self.guarantee:
            lines += [f"It {self.guarantee['promise']}.", *guarantee_notes(self.guarantee)]
        return lines + quantisation_note(self.quantisation, self.task)


def export_card(result: Export, model: str, config: StudentConfig, labels: Sequence[str]) -> str:
    teacher = first_teacher(model)
    tag = TASKS[config.task.name].pipeline_tag
    matter = yaml.safe_dump(_front_matter(result, model, teacher, tag), sort_keys=False, allow_unicode=True)
    made = "exported" if teacher == model else "distilled"
    paragraphs = [
        f"---\n{matter}---",
        f"# {card.code(result.folder.name)}",
        card.opening(config.task, labels, f"{made} from {card.code(public_name(teacher))}"),
        " ".join(result.description()),
        *(
            card.native_usage(config.task, result.format)
            if result.format in NATIVE_FORMATS
            else card.usage(config, for_transformers=result.format == "transformers")
        ),
        *card.shape(config),
        *card.LIMITS,
    ]
    return "\n\n".join(paragraphs) + "\n"


def _front_matter(result: Export, model: str, teacher: str, tag: str) -> dict[str, Any]:
    """Returns the card's YAML metadata, which the Hub reads: licence, base models, tags and score."""
    start = saved_section(expanded(model), "student").get("checkpoint")
    # The Hub takes only its own ids as base models.
    on_the_hub = [hub_parts(name) for name in (teacher, start) if name and not is_local(name)]
    bases = list(dict.fromkeys(parts[0] for parts in on_the_hub if parts))
    matter: dict[str, Any] = licence_of(teacher)
    if not matter:
        warn(f"No licence was found on the card of {public_name(teacher)}. Add one before you upload.")
    if bases:
        matter["base_model"] = bases
    matter |= {
        "library_name": "decoct" if result.format in NATIVE_FORMATS else result.format,
        "pipeline_tag": tag,
        "tags": ["decoct", "distillation"],
    }
    if result.score is not None:
        entry = {
            "task": {"type": tag},
            "dataset": {"name": f"{result.rows} {result.scored_on} rows", "type": "custom"},
            "metrics": [{"type": result.metric, "value": round(result.score, 4)}],
        }
        matter["metrics"] = [result.metric]
        matter["model-index"] = [{"name": result.folder.name, "results": [entry]}]
    return matter
