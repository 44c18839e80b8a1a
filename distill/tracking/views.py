"""The dashboard's saved views: a leaderboard, and charts of score against cost and of training.

MLflow keeps a view in a tag of the experiment, as the state of its page. That format is not a documented one,
so a test opens these views in a browser.
"""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from distill.tracking.run import now_ms

_TAG_PREFIX = "mlflow.sharedViewState."
_NEWEST_RUNS = 200
# A laptop's screen has room for the first five or so.
_COLUMNS = ("score", "teacher_score", "bytes", "p50_ms", "trusted_share", "params")
_STUDY_COLUMNS = (
    "val_score",
    "bytes",
    "p95_ms",
    "trusted_share",
    "score",
    "teacher_score",
    "distance",
    "params",
)
_STUDY_TAGS = ("preset", "frontier", "recommended")
_GPU_LATENCY = re.compile(r"latency/.*/batch-1(-length-\d+)?/(.*/)?p50_ms")
_TRADE_OFFS, _CURVES = "Score against cost", "Training curves"


def save_view(client: Any, experiment: str, parent: Any = None) -> str:
    """Saves the view of an experiment's runs, or of those under the run `parent`. Returns its key."""
    if parent:
        key, name = f"decoct-{parent.info.run_id}", parent.info.run_name
        wanted = f"tags.`mlflow.parentRunId` = '{parent.info.run_id}'"
    else:
        key, name, wanted = "decoct", "Leaderboard", _without_trials(client, experiment)
    if is_study := parent is not None and parent.data.tags.get("role") == "study":
        # On a chart's linear axis, the teacher's size would squeeze all of its students into one spot.
        wanted += " AND tags.role != 'teacher'"
    runs = client.search_runs([experiment], wanted, max_results=_NEWEST_RUNS, order_by=["start_time DESC"])
    metrics = sorted({each for run in runs for each in run.data.metrics})
    # Only the validation score is on the same rows in all of a study's runs.
    score, latency = ("val_score", "p95_ms") if is_study else ("score", "p50_ms")
    shown = [*(_STUDY_COLUMNS if is_study else _COLUMNS), *filter(_GPU_LATENCY.fullmatch, metrics)]
    columns = [f"metrics.`{each}`" for each in shown if each in metrics]
    if is_study:
        columns += [f"tags.`{each}`" for each in _STUDY_TAGS]
    else:
        columns += ["tags.`metric`", "attributes.`Dataset`", "attributes.`Source`"]
    state = {
        "searchFilter": wanted,
        # Any order but by date also lists nested runs, where they would be collapsed.
        "orderByKey": f"metrics.`{score}`",
        "orderByAsc": _is_lower_better(runs),
        "selectedColumns": columns,
        "columnOrder": columns,
        "runsHiddenMode": "SHOW_ALL",
        **_charts(score, latency, metrics),
    }
    view = {"name": name, "createdAt": now_ms(), "state": json.dumps(state)}
    client.set_experiment_tag(experiment, f"{_TAG_PREFIX}{key}", json.dumps(view))
    return key


def _without_trials(client: Any, experiment: str) -> str:
    """Returns a filter that leaves a study one row, which has the figures of the model that it recommends.

    A user's own run may have the tag `trial` too. MLflow's filters have no OR, so nothing is then left out.
    """
    own = "tags.trial IS NOT NULL AND tags.`mlflow.parentRunId` IS NULL"
    return "" if client.search_runs([experiment], own, max_results=1) else "tags.trial IS NULL"


def _is_lower_better(runs: Sequence[Any]) -> bool:
    metrics = [run.data.tags["metric"] for run in runs if "metric" in run.data.tags]
    return bool(metrics) and all(metric.endswith("perplexity") for metric in metrics)


def _charts(score: str, latency: str, metrics: Sequence[str]) -> dict[str, Any]:
    """Returns the first two sections of charts. The page adds a chart of every other metric below them."""
    charts = [
        _chart("SCATTER", _TRADE_OFFS, cost, {"xaxis": _axis(cost), "yaxis": _axis(score)})
        for cost in ("bytes", latency)
    ]
    curves = ["train/loss", *(each for each in metrics if each.startswith("val/"))]
    charts += [_chart("LINE", _CURVES, each, {"metricKey": each, "xAxisKey": "step"}) for each in curves]
    sections = [
        {"uuid": name, "name": name, "display": True, "columns": 2} for name in (_TRADE_OFFS, _CURVES)
    ]
    return {"compareRunCharts": charts, "compareRunSections": sections, "isAccordionReordered": True}


def _chart(kind: str, section: str, name: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    common = {"type": kind, "uuid": name, "metricSectionId": section, "runsCountToCompare": _NEWEST_RUNS}
    return {**common, **settings}


def _axis(metric: str) -> dict[str, str]:
    return {"key": metric, "type": "METRIC"}
