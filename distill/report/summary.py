"""A run's summary table, teacher beside student, and its notes, for the terminal and the model card."""

from collections.abc import Mapping
from typing import Any

from compress.task import TaskSpec
from distill.host.formatting import count, duration, size
from distill.report.asking import asking_notes
from distill.report.guarantee import guarantee_notes
from distill.report.result import Result, RunResult
from distill.report.shortfalls import Quote, in_quotes, lost_note, table_rows, time_limit_note, weakest_note
from distill.tasks import TASKS
from distill.tasks.breakdown import unscored_note
from distill.tasks.metrics import PERPLEXITIES, format_score


def table(result: Result, quote: Quote = in_quotes) -> list[tuple[str, str, str, str]]:
    """Returns the table's rows, each (name, teacher, student, remark), the header first."""
    r = result
    rows = [("", "teacher", "student", "")]
    if r.metric != "agreement":
        teacher_score = "" if r.teacher_score is None else format_score(r.metric, r.teacher_score)
        rows.append((r.metric, teacher_score, format_score(r.metric, r.score), _score_remark(r)))
    if r.tfidf_score is not None:
        remark = "wins" if _tfidf_wins(r) else ""
        rows.append(("TF-IDF, linear", "", format_score(r.metric, r.tfidf_score), remark))
    if r.baseline is not None:
        gain = f"distilling adds {100 * (r.score - r.baseline.score):+.1f} points"
        if r.metric in PERPLEXITIES:
            gain = f"distilling changes it by {r.score / r.baseline.score - 1:+.1%}"
        alone = "on labels alone" if TASKS[r.task].gold_fields else "on text alone"
        rows.append((alone, "", format_score(r.metric, r.baseline.score), gain))
    rows += [
        (f"{name} loss", "", f"{after:.3g}", f"on held-out text; {before:.3g} at the start")
        for name, (before, after) in r.held_out_losses.items()
    ]
    by = "" if r.agreement_metric == "accuracy" else f"{r.agreement_metric} against the teacher's answers"
    if r.answered_rows == 0:
        by = f"{by}, on the validation rows".removeprefix(", ")
    if r.agreement is not None:
        rows.append(("agreement", "", format_score(r.agreement_metric, r.agreement), by))
    if r.trusted_share is not None:
        rows.append(("trusted", "", f"{r.trusted_share:.1%}", f"of the {r.scored_on} rows"))
    if r.guarantee:
        rows.append(("guarantee", "", "", r.guarantee["promise"]))
    rows += table_rows(r.cut_by_minutes, r.lost_classes, quote)
    if r.asking.get("max_calls"):
        rows.append(("calls", f"{r.asking['calls']:,}", "", f"of {r.asking['max_calls']:,} allowed"))
    if r.asking:
        of_assistant, score = (format_score(r.metric, x) for x in (r.asking["assistant_score"], r.score))
        rows += [("", "assistant", "student", ""), (r.metric, of_assistant, score, "")]
    for name, text, teacher, student, better, worse in (
        ("parameters", count, r.teacher_params, r.params, "fewer", "more"),
        ("bytes", size, r.teacher_bytes, r.bytes, "smaller", "larger"),
        ("FLOPs a row", count, r.teacher_flops, r.flops, "fewer", "more"),
        ("CPU latency", latency_cell, r.teacher_p50_ms, r.p50_ms, "faster", "slower"),
    ):
        rows.append((name, text(teacher), text(student), _ratio(teacher, student, better, worse)))
    return rows


def footnotes(result: Result, quote: Quote) -> list[str]:
    """Returns every note on the table, for the model card."""
    r = result
    low, high, unquantised = (format_score(r.score_metric, each) for each in (*r.interval, r.float_score))
    in_float = f"; {unquantised} before quantising" if r.precision != "float32" else ""
    network = "assistant" if r.asking else "teacher"
    phases = ", ".join(f"{name} {duration(seconds)}" for name, seconds in r.phase_seconds.items())
    budget = f" As --max-latency counts it, p95 is {r.budget_p95_ms:.3g} ms." if r.budget_p95_ms else ""
    lines = [
        f"Scored as exported, in {r.precision}, on {r.rows:,} {r.scored_on} rows "
        f"(95% interval {low} to {high}{in_float}).",
        *score_notes(r, quote),
        *weakness_notes(r, quote),
    ]
    if r.calibration.get("note"):
        lines.append(r.calibration["note"])
    lines += quantisation_note(r.quantisation, r.task)
    if r.length_ratio is not None:
        lines.append(
            f"Its vocabulary makes rows {r.length_ratio:.2f} times as long as the {network}'s, and "
            f"{r.unknown_rate:.2%} of tokens are unknown (the {network}: {r.teacher_unknown_rate:.2%})."
        )
    return [
        *lines,
        f"Latency is the median from text to answer, one row, one CPU thread; the {network} runs in torch. "
        f"FLOPs are for {r.flops_length} tokens.{budget}",
        f"Took {duration(r.seconds)} on {r.device}: {phases}.",
    ]


def score_notes(result: Result, quote: Quote) -> list[str]:
    """Returns what a reader must know to take the score at its worth."""
    lines = unscored_note(result.unscored_rows)
    if result.teacher_may_know_rows and result.metric != "agreement":
        lines.append(
            "The teacher was probably trained on these rows, which flatters it. "
            "To compare the two, give --test with rows that neither has seen."
        )
    lines += guarantee_notes(result.guarantee) + asking_notes(result.asking, quote)
    if result.answered_rows == 0:
        lines.append(
            f"To score the teacher on the {result.scored_on} rows too, use decoct evaluate --teacher."
        )
    return lines


def weakness_notes(result: Result, quote: Quote) -> list[str]:
    return [
        *(lost_note(result.lost_classes, quote) or weakest_note(result.weakest_classes, quote)),
        *time_limit_note(result.cut_by_minutes),
        *tfidf_note(result, "student"),
        *truncation_note(result.cut_rows, result.scored_on),
        *unended_note(result.unended_rows),
    ]


def tfidf_note(result: RunResult, model: str) -> list[str]:
    if not _tfidf_wins(result):
        return []
    step = "Try a better teacher, or more --minutes or size" if model == "student" else "Try another base"
    return [
        f"TF-IDF wins here: a linear model of word counts scores clearly more than this {model}. "
        f"{step}; if that does not help, such a model from scikit-learn may serve you better."
    ]


def _tfidf_wins(result: RunResult) -> bool:
    """Whether TF-IDF's score is above the 95% interval of the model's."""
    return result.tfidf_score is not None and result.tfidf_score > result.interval[1]


def truncation_note(rows: int | None, scored_on: str) -> list[str]:
    return [f"{rows:,} {scored_on} rows are longer than the model reads, and were cut."] if rows else []


def unended_note(rows: int | None) -> list[str]:
    some = "1 output" if rows == 1 else f"{rows or 0:,} outputs"
    return [f"{some} did not end within the limit on new tokens, and stopped there."] if rows else []


def quantisation_note(check: Mapping[str, Any], task: str) -> list[str]:
    """Returns a line on how far the exported model's outputs are from the float model's."""
    if not check:
        return []
    spec = TaskSpec(task)
    rows = f"{check['rows']:,} {'made-up' if check.get('text') == 'made-up' else 'real'} rows"
    if spec.output == "number":
        moved = f"scores moved by {check['drift']:.2%} of their range"
    elif spec.output == "vector":
        moved = f"a mean cosine of {1 - check['drift']:.4f}"
    else:
        same = "next token" if spec.generates else "label"
        moved = f"the same {same} on {check['agreement']:.1%}, and {check['drift']:.2%} of probability moved"
    return [f"Against the float model, on {rows}: {moved}. It multiplies in {check['arithmetic']}."]


def _score_remark(r: Result) -> str:
    """Returns the remark beside the two scores, usually the share of the teacher's that was kept."""
    if r.metric in PERPLEXITIES:
        return "lower is better"
    if r.teacher_may_know_rows:
        return "the teacher may know these rows"
    if r.teacher_score is None:
        return "the teacher has not answered these rows"
    if r.answered_rows:
        return f"the teacher's is on the {r.answered_rows:,} rows that it answered"
    if r.teacher_score <= 0:
        return ""
    kept = f"{r.score / r.teacher_score:.1%} kept"
    lost = len(r.lost_classes)
    if not lost:
        return kept
    return f"{kept}, but {'a class is' if lost == 1 else f'{lost:,} classes are'} lost"


def latency_cell(taken: float) -> str:
    return f"{taken:.3g} ms" if taken < 999 else f"{taken:.0f} ms"


def _ratio(teacher: float, student: float, better: str, worse: str) -> str:
    ratio, word = (teacher / student, better) if teacher >= student else (student / teacher, worse)
    return f"{ratio:,.0f}x {word}" if ratio >= 10 else f"{ratio:.1f}x {word}"
