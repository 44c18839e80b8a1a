"""The tables of `experiments.mixers`."""

from statistics import mean

from experiments.mixers import HEADS, KINDS
from experiments.pages.cells import Rows, metric, results, seeds


def accuracy() -> Rows:
    yield "mixer", "SST-2 dev", "agreement", "parameters", "training minutes"
    for kind in KINDS:
        runs = seeds("mixers", f"sst2-{kind}")
        shares = (f"{mean(metric(runs, key)):.1%}" for key in ("score", "agreement"))
        minutes = mean(run["metrics"]["phase_seconds"]["training"] for run in runs) / 60
        yield f"`{kind}`", *shares, f"{runs[0]['metrics']['params']:,}", f"{minutes:.1f}"


def speed() -> Rows:
    found = results("mixers", "speed")["speed"]
    yield "mixer", "training tokens/s", *(f"ms at {int(n):,}" for n in found["none"]["ms_by_length"])
    for kind in KINDS:
        times = (f"{ms:.2f}" if ms < 10 else f"{ms:.0f}" for ms in found[kind]["ms_by_length"].values())
        yield f"`{kind}`", f"{found[kind]['tokens_a_second']:,}", *times


def agreement() -> Rows:
    spans = seeds("mixers", "agreement-none-1")[0]["accuracy_by_distance"]
    yield "mixer", "heads", *(f"{span.replace('-', ' to ')} apart" for span in spans)
    for kind in KINDS:
        for heads in HEADS.get(kind, (1,)):
            runs = seeds("mixers", f"agreement-{kind}-{heads}")
            scores = ([100 * run["accuracy_by_distance"][span] for run in runs] for span in spans)
            cells = (f"{mean(each):.0f} ({min(each):.0f} to {max(each):.0f})" for each in scores)
            yield f"`{kind}`", str(heads) if kind in HEADS else "", *cells


def long_rows() -> Rows:
    yield "tokens", "`attention`, ms", "its fused kernel alone, ms", "`lsh`, ms"
    for length in filter(str.isdigit, found := results("mixers", "long-rows")["long-rows"]):
        times = (found[length][key] for key in ("attention", "fused kernel alone", "lsh"))
        yield f"{int(length):,}", *(f"{1000 * each:,.0f}" for each in times)


def memory() -> Rows:
    yield "layers", "2, MB", "12, MB", "ratio"
    found = results("mixers", "memory")["memory"]
    for kind in ("ordinary", "reversible"):
        low, high = (found[f"{kind}, {depth} layers"] / 1e6 for depth in (2, 12))
        yield kind, f"{low:.0f}", f"{high:.0f}", f"{high / low:.2f}"
