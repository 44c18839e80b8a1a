"""The closing table: the teacher beside the student. The terminal and the model card show the same one."""

from collections.abc import Mapping
from typing import Any

from distill.report.progress import count, duration, size
from distill.report.result import Result


def table(result: Result) -> list[tuple[str, str, str, str]]:
    r = result
    rows = [("", "teacher", "student", "")]
    if r.metric != "agreement":
        kept = f"{r.score / r.teacher_score:.1%} kept" if r.teacher_score else ""
        rows.append((r.metric, f"{r.teacher_score:.1%}", f"{r.score:.1%}", kept))
    if r.baseline is not None:
        gain = f"distilling adds {100 * (r.score - r.baseline.score):+.1f} points"
        rows.append(("on labels alone", "", f"{r.baseline.score:.1%}", gain))
    return [
        *rows,
        ("agreement", "", f"{r.agreement:.1%}", ""),
        (
            "parameters",
            count(r.teacher_params),
            count(r.params),
            _ratio(r.teacher_params, r.params, "fewer", "more"),
        ),
        (
            "bytes",
            size(r.teacher_bytes),
            size(r.bytes),
            _ratio(r.teacher_bytes, r.bytes, "smaller", "larger"),
        ),
        (
            "FLOPs a row",
            count(r.teacher_flops),
            count(r.flops),
            _ratio(r.teacher_flops, r.flops, "fewer", "more"),
        ),
        (
            "CPU latency",
            f"{r.teacher_p50_ms:.3g} ms" if r.teacher_p50_ms < 999 else f"{r.teacher_p50_ms:.0f} ms",
            f"{r.p50_ms:.3g} ms",
            _ratio(r.teacher_p50_ms, r.p50_ms, "faster", "slower"),
        ),
    ]


def footnotes(result: Result) -> list[str]:
    r = result
    in_float = f"; {r.float_score:.1%} before quantising" if r.precision != "float32" else ""
    phases = ", ".join(f"{name} {duration(seconds)}" for name, seconds in r.phase_seconds.items())
    budget = f" As --max-latency counts it, p95 is {r.budget_p95_ms:.3g} ms." if r.budget_p95_ms else ""
    return [
        f"Scored as shipped, in {r.precision}, on {r.rows:,} {r.scored_on} rows "
        f"(95% interval {r.interval[0]:.1%} to {r.interval[1]:.1%}{in_float}).",
        *quantisation_note(r.quantisation),
        *_vocabulary_note(r),
        f"Latency is the median from text to label, one row, one CPU thread; the teacher runs in torch. "
        f"FLOPs are for {r.flops_length} tokens.{budget}",
        f"Took {duration(r.seconds)} on {r.device}: {phases}.",
    ]


def quantisation_note(figures: Mapping[str, Any]) -> list[str]:
    if not figures:
        return []
    rows = f"{figures['rows']:,} {'made-up' if figures.get('text') == 'made-up' else 'real'} rows"
    return [
        f"Against the float model, on {rows}: the same label on {figures['agreement']:.1%}, and "
        f"{figures['drift']:.2%} of probability moved. It multiplies in {figures['arithmetic']}."
    ]


def _vocabulary_note(r: Result) -> list[str]:
    if r.length_ratio is None:
        return []
    return [
        f"Its vocabulary makes rows {r.length_ratio:.2f} times as long as the teacher's, and "
        f"{r.unknown_rate:.2%} of tokens are unknown (the teacher: {r.teacher_unknown_rate:.2%})."
    ]


def as_text(result: Result) -> str:
    rows = table(result)
    name, teacher, student, _ = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = [f"{a:<{name}}   {b:>{teacher}}   {c:>{student}}   {d}".rstrip() for a, b, c, d in rows]
    return "\n".join([*lines, "", *footnotes(result)])


def _ratio(teacher: float, student: float, better: str, worse: str) -> str:
    ratio, word = (teacher / student, better) if teacher >= student else (student / teacher, worse)
    return f"{ratio:,.0f}x {word}" if ratio >= 10 else f"{ratio:.1f}x {word}"
