"""The closing words of a run: what was made, how good it is, where it is weak, and what to do next.

They are for a reader who trains no models. How each figure was measured is on the model card.
"""

import shlex
from pathlib import Path

from compress.paths import PathName
from compress.runtime.folder import CARD
from distill.host.formatting import duration, format_table, printable, size
from distill.report.result import Result
from distill.report.shortfalls import in_quotes
from distill.report.summary import score_notes, table, weakness_notes
from distill.tasks import TASKS
from distill.tasks.metrics import format_score


def as_text(result: Result, out: PathName | None = None) -> str:
    """Returns the table, and the words under it. `out` is the model's folder, as the user named it."""
    folder = str(out or result.folder)
    kind = "a general student" if result.held_out_losses else TASKS[result.task].model
    made = f"It is {kind} of {size(result.bytes)}, and took {duration(result.seconds)} to make."
    sections = {
        "How good it is": [_score(result), *score_notes(result, in_quotes)],
        "Where it is weak": [*weakness_notes(result, in_quotes), *_uncalibrated(result)],
        "What to do next": _next_steps(result, folder),
    }
    lines = [*format_table(table(result), remarks=True), "", f"The model is in {printable(folder)}. {made}"]
    for title, sentences in sections.items():
        if sentences:
            lines += ["", title, *(f"  {each}" for each in sentences)]
    return "\n".join(lines)


def _score(result: Result) -> str:
    metric = result.score_metric
    score, low, high = (format_score(metric, each) for each in (result.score, *result.interval))
    name = metric.replace("_", " ")
    if result.metric == "agreement":
        is_agreement = metric == result.agreement_metric
        name = "agreement with the teacher" if is_agreement else f"{name} against the teacher's answers"
    return (
        f"Its {name} is {score} on {result.rows:,} {result.scored_on} rows, "
        f"and probably from {low} to {high} on more rows of that kind."
    )


def _uncalibrated(result: Result) -> list[str]:
    calibration = result.calibration
    return [calibration["note"]] if calibration.get("note") and not calibration.get("to") else []


def _next_steps(result: Result, folder: str) -> list[str]:
    model = printable(shlex.quote(folder))
    if result.held_out_losses:
        steps = {"Teach it a task": f"decoct distill TEACHER --student {model} --data FILE --out DIR"}
    else:
        steps = {
            "Try it in a browser": f"decoct serve {model}",
            "Run it on a file": f"decoct predict {model} --data FILE --out answers.csv",
            "See its mistakes": f"decoct evaluate {model} --data LABELLED_FILE --out report.html",
        }
    if result.run_id:
        steps["See how it trained"] = f"decoct ui {model}"
    steps["Read the details"] = printable(str(Path(folder, CARD)))
    width = max(map(len, steps)) + 1
    return [f"{f'{purpose}:':<{width}} {command}" for purpose, command in steps.items()]
