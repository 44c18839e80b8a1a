"""The table that ends a search: the best students, smallest first, and the teacher."""

from distill.host.formatting import count, duration, format_table, size
from distill.report.study import Entry, Study, TrialMetrics


def table(study: Study) -> list[list[str]]:
    def row(name: str, metrics: TrialMetrics | None, remark: str) -> list[str]:
        assert metrics is not None
        test = "" if metrics.test_score is None else f"{metrics.test_score:.1%}"
        costs = [count(metrics.params), size(metrics.bytes), count(metrics.flops), f"{metrics.p95_ms:.3g} ms"]
        training = duration(metrics.training_seconds) if metrics.training_seconds else ""
        distance = "" if metrics.distance is None else f"{metrics.distance:.3g}"
        return [name, f"{metrics.val_score:.1%}", test, distance, *costs, training, remark]

    def remark(entry: Entry) -> str:
        standing = "recommended" if entry.recommended else "" if entry.on_frontier else "off the frontier"
        return ", ".join(filter(None, [entry.preset and "preset", standing]))

    listed = [e for e in study.entries if e.figures and (e.on_frontier or e.length == "full")]
    listed.sort(key=lambda entry: getattr(entry.figures, study.size))
    rows = [["", "validation", "test", "distance", "parameters", "bytes", "FLOPs", "p95", "training", ""]]
    rows += [row(e.folder or f"trial {e.number}, {e.length}", e.figures, remark(e)) for e in listed]
    rows.append(row("teacher", study.teacher, ""))
    filled = [place for place in range(len(rows[0]) - 1) if any(cells[place] for cells in rows[1:])]
    # The last column has the remarks, and stays even if it is empty.
    return [[cells[place] for place in (*filled, -1)] for cells in rows]


def footnotes(study: Study) -> list[str]:
    shorts = [entry for entry in study.entries if entry.length == "short"]
    failed = sum(entry.failure is not None for entry in study.entries)
    fulls = sum(entry.length == "full" and entry.figures is not None for entry in study.entries)
    tested = f"; the {study.test_rows:,} test rows influenced no choice" if study.test_rows else ""
    middles = sum(entry.length == "middle" for entry in study.entries)
    lines = [
        f"Scores are {study.metric}. The final choice rests on {study.val_rows:,} validation rows{tested}.",
        f"Latency is from text to answer, for one row, on {study.latency_on}; the teacher runs in torch.",
        f"Took {duration(study.seconds)}. Short runs: {len(shorts)}, of which presets: {study.presets}; "
        f"middle runs: {middles}; finalists: {fulls}; failed: {failed}; "
        f"rejected before training: {study.never_trained}.",
    ]
    if study.distance_rows:
        rows = f"{study.distance_rows:,} held-out rows"
        lines.insert(1, f"Trials were ranked by distance from the teacher on {rows}; lower is better.")
    if study.presets == len(shorts):
        lines.append(
            "Every trial was a preset, so no new shape was tried. "
            "Raise --trials, or give a new study more --minutes."
        )
    if study.flatters_teacher:
        lines.append("The teacher was probably trained on the validation rows: compare with it on test.")
    if study.min_epochs_share < 1:
        share = study.min_epochs_share
        lines.append(f"To end within --minutes, finalists had as little as {share:.0%} of their epochs.")
    if study.is_of_a_sample:
        lines.append("The trials trained on a sample of your rows. A model's recipe says how many.")
    return lines


def as_text(study: Study) -> str:
    return "\n".join([*format_table(table(study), remarks=True), "", *footnotes(study)])
