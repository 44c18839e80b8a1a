"""Words for what a teacher was asked, and for whether more calls would pay. `asking` is from metrics.json."""

from collections.abc import Mapping
from typing import Any

from compress.errors import first_few
from distill.report.shortfalls import Quote
from distill.tasks.metrics import format_score

# The next doubling of the calls gains less than the last one did, so under this it is not worth its price.
_SMALL_GAIN = 0.01
_FEWEST_ROWS, _SHOWN_LABELS = 100, 5


def asking_notes(asking: Mapping[str, Any], quote: Quote) -> list[str]:
    if not asking:
        return []
    sources = [f"{asking['training_answers']:,} of the teacher's answers"]
    if asking["gold_rows"]:
        sources.append(f"{asking['gold_rows']:,} gold labels")
    lines = [f"The assistant learnt from {' and '.join(sources)}."]
    if asking["max_calls"]:
        stored = asking["calls"] - asking["new_calls"]
        of_them = f", {stored:,} of them in an earlier run" if stored > 0 else ""
        lines[0] += f" It took {asking['calls']:,} of the {asking['max_calls']:,} calls allowed{of_them}."
    if asking["refused"] or asking["malformed"]:
        lines.append(
            f"The teacher gave no answer for {asking['refused']:,} texts and a malformed one for "
            f"{asking['malformed']:,}, which stay unlabelled. decoct answers --out shows why."
        )
    if unseen := asking["unseen_labels"]:
        names = first_few(list(map(quote, unseen)), _SHOWN_LABELS)
        lines.append(
            f"No training row was labelled {names}, so do not rely on the model there. Add rows of those."
        )
    return lines + _more_calls_note(asking)


def _more_calls_note(asking: Mapping[str, Any]) -> list[str]:
    if not (gain := asking.get("gain")):
        return []
    calls, score = asking["curve"][-1]
    before, after = (
        format_score(asking["curve_metric"], each) for each in (score - gain["difference"], score)
    )
    more = "calls" if asking["max_calls"] and asking["unasked_rows"] else "answered rows"
    if gain["interval"][0] > 0:
        verdict = f"More {more} would likely pay"
    elif gain["rows"] < _FEWEST_ROWS:
        verdict = f"There are too few validation rows to tell whether more {more} would pay"
    elif gain["difference"] < _SMALL_GAIN:
        verdict = f"More {more} are unlikely to pay"
    else:
        verdict = f"More {more} may pay, though the gain is within the noise"
    return [
        f"{verdict}: from {gain['from_calls']:,} to {calls:,} answers, {asking['curve_metric']} on "
        f"{gain['rows']:,} validation rows went from {before} to {after}."
    ]
