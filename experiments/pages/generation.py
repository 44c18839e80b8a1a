"""The tables of `experiments.generation`."""

from collections.abc import Iterator

from distill.host.formatting import count, size
from experiments.pages.cells import Result, Rows, results

_STUDENTS = ("translation", "summarization", "language-model")
# The teacher's runtime, and the student's that is like it.
_ALIKE = {"torch": "torch", "onnx-int8": "onnx"}


def _measured() -> Iterator[tuple[str, Result]]:
    found = results("generation")
    return ((name, found[name]) for name in _STUDENTS if name in found)


def _shown(metric: str, score: float) -> str:
    return f"{score:,.1f}" if metric == "perplexity" else f"{100 * score:.2f}"


def scores() -> Rows:
    yield "task", "metric", "model", "score", "95% interval", "of the teacher's", "parameters", "bytes"
    for name, run in _measured():
        of, metric = run["metrics"], run["metrics"]["metric"]
        teacher = run.get("generate_score", of["teacher_score"])
        sizes = count(of["teacher_params"]), size(of["teacher_bytes"])
        yield f"`{name}`", metric, "the teacher", _shown(metric, teacher), "", "", *sizes
        others = {"**the student**": of, "with four beams": run.get("beams")}
        control = results("generation").get(f"{name}-control", {})
        others |= {"with no teacher": control.get("metrics")}
        others |= {"the first two turns": "two_turns_score" in run and {"score": run["two_turns_score"]}}
        for model, each in ((model, each) for model, each in others.items() if each):
            interval = " to ".join(_shown(metric, end) for end in each.get("interval", ()))
            kept = "" if metric == "perplexity" else f"{each['score'] / teacher:.1%}"
            sizes = (count(each["params"]), size(each["bytes"])) if "params" in each else ("", "")
            yield "", "", model, _shown(metric, each["score"]), interval, kept, *sizes


def speed() -> Rows:
    yield "task", "runtime", "first token, ms", "each next, ms", "16 tokens, ms", "times as fast"
    for name, run in _measured():
        teacher = run["bench"][0]["model"]
        entries = {(each["model"] == teacher, each["runtime"]): each for each in run["bench"]}
        for theirs, ours in _ALIKE.items():
            pair = entries[True, theirs], entries[False, ours]
            keys = ("first_token_ms", "next_token_ms", "p50_ms")
            times = (" to ".join(f"{each[key]:.3g}" for each in pair) for key in keys)
            yield f"`{name}`", f"`{theirs}`", *times, f"{pair[0]['p50_ms'] / pair[1]['p50_ms']:.1f}"
