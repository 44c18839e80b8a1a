"""Where a job's model goes, and whether `--out` holds the same command's work already."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from compress.errors import DecoctError
from compress.paths import write_atomically
from compress.runtime.folder import CARD, METRICS, RECIPE, read_json
from distill.config.migrations import card_lists_data, is_plan_of
from distill.config.recipe import Recipe
from distill.config.sections import DataSettings
from distill.config.sources import read_recipe
from distill.host.progress import note
from distill.host.workspace import RUN_ID, Workspace
from distill.pipeline.fingerprint import Fingerprint
from distill.pipeline.job import Job, Learner
from distill.tracking import Run, TrackingSettings, track_in
from distill.transfer.corpus import VAL_ROWS_BESIDE_TEST

# In `<out>.partial`.
_FINGERPRINT = "fingerprint.json"


@dataclass(frozen=True)
class Destination:
    """A workspace, and the name `request` that a job's work goes by there.

    `record` is the job's fingerprint, as it is stored. It is empty for work that is known by its name alone.
    """

    workspace: Workspace
    request: str
    record: dict[str, Any]

    def finished(self) -> bool:
        """Whether the model is there already. Raises an error where another command's work would be lost."""
        return self.workspace.finished(self.request)

    def unfinished_recipe(self) -> Recipe | None:
        """The plan that an interrupted run of this job stored."""
        path = self.workspace.left_by(self.request, RECIPE)
        return Recipe.from_data(read_recipe(path)) if path else None

    def earlier_split(self, planned: DataSettings) -> DataSettings | None:
        """The settings of an interrupted run's split, if it began when the default held out fewer rows."""
        unfinished = self.unfinished_recipe()
        if not (unfinished and planned.val_rows):
            return None
        rows = unfinished.data.val_rows or VAL_ROWS_BESIDE_TEST
        return replace(planned, val_rows=rows) if rows != planned.val_rows else None

    @contextmanager
    def open(self, tracking: TrackingSettings, parent: str | None = None) -> Iterator[Run]:
        """Locks the workspace, and starts its MLflow run or resumes it. `parent` is a run to nest under."""
        workspace = self.workspace
        with workspace.open(self.request), resumable():
            write_atomically(workspace.partial / _FINGERPRINT, json.dumps(self.record).encode())
            with track_in(workspace.partial / RUN_ID, tracking, workspace.out.name, parent) as run:
                yield run


def find_destination(job: Job[Learner], workspace: Workspace) -> Destination:
    """Returns the job's output, under the name of the same command's stored work if there is any."""
    fingerprint, metrics = Fingerprint.of(job), read_json(workspace.out / METRICS)
    partial_record = workspace.partial / _FINGERPRINT
    stored = [
        (
            workspace.partial,
            workspace.unfinished_request(),
            read_json(partial_record) if partial_record.exists() else None,
        ),
        # An export has a request too, and no run.
        (workspace.out, metrics.get("request") if "run_id" in metrics else None, metrics.get("fingerprint")),
    ]
    for folder, request, record in stored:
        if request and (_has_plan_of(job, folder) if record is None else fingerprint.matches(record)):
            return Destination(workspace, request, fingerprint.record)
    return Destination(workspace, fingerprint.digest, fingerprint.record)


def _has_plan_of(job: Job[Learner], folder: Path) -> bool:
    """Recognises work that was stored with no fingerprint, by its recipe and by the data on its card."""
    try:
        stored = Recipe.from_data(read_recipe(folder / RECIPE))
    except DecoctError:
        return False
    learner, has_card = job.learner, (folder / CARD).exists()
    recipes = map(learner.deciding_settings, (stored, job.recipe, learner.stored_recipe(job.plan)))
    if not is_plan_of(*recipes) or (has_card and not card_lists_data(folder / CARD, job.data.digests)):
        return False
    unknown = (
        "its teacher's weights or its --minutes"
        if has_card
        else "its data, its teacher's weights or its --minutes"
    )
    note(
        f"{folder.name} has this command's recipe. The earlier decoct that made it kept no record of "
        f"{unknown}: if you have changed those, choose another --out."
    )
    return True


@contextmanager
def resumable() -> Iterator[None]:
    """Says, after a Ctrl-C, that the work is not lost."""
    try:
        yield
    except KeyboardInterrupt:
        note("Stopped. The same command resumes.")
        raise
