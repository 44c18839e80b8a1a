"""A search in Optuna's database: a study of the short runs, and `<name>/middle` and `<name>/full`.

Hold `Store.lock()` around anything that reads and then writes.
"""

import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, get_args

import optuna
from optuna import samplers
from optuna.trial import TrialState
from sqlalchemy import NullPool, create_engine, inspect, make_url
from sqlalchemy.exc import SQLAlchemyError

from compress.errors import DecoctError
from distill.report.study import Length, TrialMetrics
from distill.search.axes import Axis, Range, Space
from distill.search.database import open_locks
from distill.search.sampler import HypervolumeSampler
from distill.tracking.location import without_secrets

State = Literal["waiting", "running", "finished", "failed", "rejected"]

_STATES: dict[TrialState, State] = {
    TrialState.WAITING: "waiting",
    TrialState.RUNNING: "running",
    TrialState.COMPLETE: "finished",
    TrialState.FAIL: "failed",
    TrialState.PRUNED: "rejected",
}
# The presets are starting points enough, and TPE draws near the trials that it counts as good. Optuna's own
# tenth would be the frontier's two ends alone.
_STARTUP_TRIALS, _GOOD_SHARE, _MOST_GOOD = 4, 0.4, 25


@dataclass(frozen=True)
class Trial:
    """A stored trial, with Optuna's number (`index`), parameters (`point`) and user attributes (`attrs`)."""

    length: Length
    index: int
    state: State
    point: dict[str, Any]
    attrs: dict[str, Any]

    @property
    def number(self) -> int:
        """The number that people see. A later rung has that of its short run."""
        return int(self.attrs.get("number", self.index))

    @property
    def command(self) -> str | None:
        """The id of the command whose worker took this trial."""
        return self.attrs["owner"][0] if "owner" in self.attrs else None


def finished_metrics(trials: list[Trial]) -> dict[int, TrialMetrics]:
    return {t.number: TrialMetrics(**t.attrs["figures"]) for t in trials if t.state == "finished"}


class Store:
    """The trials and notes of one search. It maximises a trial's merit, and minimises its `costs`."""

    def __init__(self, url: str, name: str, costs: Sequence[str]) -> None:
        self.name, self._costs = name, costs
        self._locks = open_locks(url)
        directions: list[Any] = ["maximize", *("minimize" for _ in costs)]
        # Two processes that create the tables at once crash.
        with self._locks.held("tables"), _quiet():
            self._storage = _open_storage(url)
            self._studies: dict[str, optuna.Study] = {}
            for length in get_args(Length):
                each = name if length == "short" else f"{name}/{length}"
                self._studies[length] = optuna.create_study(
                    storage=self._storage, study_name=each, directions=directions, load_if_exists=True
                )

    def name_objectives(self, by_distance: bool) -> None:
        """Names the values of a new study, for those who open it in Optuna."""
        merit = "-log10 distance" if by_distance else "val_score"
        with _quiet():
            for study in self._studies.values():
                study.set_metric_names([merit, *_cost_names(self._costs)])

    def close(self) -> None:
        _close_storage(self._storage)
        self._locks.close()

    def lock(self) -> AbstractContextManager[object]:
        return self._locks.held(f"turn {self.name}")

    def announce_alive(self, command: str) -> AbstractContextManager[object]:
        """Tells the others that `command` is alive, and so that its trials are not theirs to take."""
        return self._locks.held(f"command {command}")

    def is_alive(self, command: str) -> bool:
        return self._locks.is_held(f"command {command}")

    def notes(self) -> dict[str, Any]:
        return self._studies["short"].user_attrs

    def note(self, key: str, value: object) -> None:
        self._studies["short"].set_user_attr(key, value)

    def trials(self, length: Length) -> list[Trial]:
        stored = self._studies[length].get_trials(deepcopy=False)
        return [Trial(length, t.number, _STATES[t.state], dict(t.params), dict(t.user_attrs)) for t in stored]

    def failed(self, length: Length) -> set[int]:
        return {trial.number for trial in self.trials(length) if trial.state == "failed"}

    def running(self) -> list[Trial]:
        return [
            trial for length in get_args(Length) for trial in self.trials(length) if trial.state == "running"
        ]

    def enqueue(self, length: Length, point: Mapping[str, Any], attrs: Mapping[str, Any]) -> None:
        self._studies[length].enqueue_trial(dict(point), dict(attrs))

    def start(self, length: Length, space: Space, sampler: str, seed: int, attrs: Mapping[str, Any]) -> Trial:
        """Starts the first waiting trial, or else a new one that `sampler` draws."""
        study = self._studies[length]
        with _quiet():
            # With one seed throughout, a resumed study would draw its first points again.
            study.sampler = _sampler(sampler, (seed * 1_000_003 + len(self.trials(length))) % 2**32)
            index = study.ask().number
        return self.take_over(Trial(length, index, "running", {}, {}), space, attrs)

    def take_over(self, trial: Trial, space: Space, attrs: Mapping[str, Any]) -> Trial:
        """Records a running trial's new owner in `attrs`, and draws any parameters that it still lacks."""
        live = self._live(trial)
        with _quiet():
            for key, axis in space.items():
                _suggest(live, key, axis)
        self.record(trial, attrs)
        return self.trials(trial.length)[trial.index]

    def record(self, trial: Trial, attrs: Mapping[str, Any]) -> None:
        for key, value in attrs.items():
            self._storage.set_trial_user_attr(self._id(trial), key, value)

    def end(
        self, trial: Trial, state: State, attrs: Mapping[str, Any], excess: Mapping[str, float] | None = None
    ) -> None:
        """Ends a trial, unless it has ended already. A finished one has its metrics in `attrs["figures"]`."""
        values = None
        if state == "finished":
            metrics = TrialMetrics(**attrs["figures"])
            # Halving a size is worth as much at any size.
            values = [metrics.merit, *(math.log10(getattr(metrics, cost)) for cost in self._costs)]
        with suppress(optuna.exceptions.UpdateFinishedTrialError), _quiet():
            self.record(trial, attrs)
            live = self._live(trial)
            for name, value in (excess or {}).items():
                live.set_constraint(name, value)
            ending = next(ending for ending, name in _STATES.items() if name == state)
            self._studies[trial.length].tell(trial.index, values, ending, skip_if_finished=True)

    def importances(self) -> dict[str, float]:
        """Returns each setting's importance for a top-quartile merit (PED-ANOVA, Watanabe et al. 2023)."""
        study = self._studies["short"]
        if len(study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])) < 5:
            return {}
        with _quiet():
            evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.25)
            found = optuna.importance.get_param_importances(
                study, evaluator=evaluator, target=lambda trial: -trial.values[0]
            )
        return {key: round(float(share), 4) for key, share in found.items() if math.isfinite(share)}

    def _live(self, trial: Trial) -> optuna.Trial:
        return optuna.Trial(self._studies[trial.length], self._id(trial))

    def _id(self, trial: Trial) -> int:
        study = self._storage.get_study_id_from_name(self._studies[trial.length].study_name)
        return self._storage.get_trial_id_from_study_id_trial_number(study, trial.index)


STORAGE_ERRORS = (SQLAlchemyError, optuna.exceptions.StorageInternalError)


def check_storage(url: str) -> None:
    """Refuses, before any long work, a database that this Optuna cannot use. Changes nothing in it."""
    if _is_missing_file(url):
        return
    with _failing_clearly(url), closing(open_locks(url)) as locks, locks.held("tables"), _quiet():
        if _is_set_up(url):
            _close_storage(_open_storage(url))


@contextmanager
def open_store(url: str, name: str, costs: Sequence[str]) -> Iterator[Store]:
    """Opens or creates a study. A database error, now or in the block, becomes a `DecoctError`."""
    with _failing_clearly(url):
        store = Store(url, name, costs)
        try:
            yield store
        finally:
            with suppress(*STORAGE_ERRORS):
                store.close()


def stored_notes(url: str, name: str, costs: Sequence[str]) -> dict[str, Any]:
    """Returns the notes of a stored study, and changes nothing. Empty unless it has these costs."""
    if _is_missing_file(url):
        return {}
    with _failing_clearly(url), _quiet(), suppress(KeyError):
        storage = _open_storage(url)
        try:
            study = optuna.load_study(study_name=name, storage=storage)
            if (study.metric_names or [])[1:] == _cost_names(costs):
                return study.user_attrs
        finally:
            _close_storage(storage)
    return {}


def _is_missing_file(url: str) -> bool:
    address = make_url(url)
    return address.get_backend_name() == "sqlite" and not Path(str(address.database)).exists()


def _cost_names(costs: Sequence[str]) -> list[str]:
    return [f"log10 {cost}" for cost in costs]


@contextmanager
def _failing_clearly(url: str) -> Iterator[None]:
    try:
        yield
    except STORAGE_ERRORS as error:
        cause = str(getattr(error, "orig", None) or error.__cause__ or error).strip().partition("\n")[0]
        raise DecoctError(
            without_secrets(f"The study's database, {url} failed: {cause[:300].rstrip('.')}.\n")
            + "Put that right, and repeat the command to resume."
        ) from None


def _open_storage(url: str) -> optuna.storages.RDBStorage:
    """Opens the database, and creates tables only in a new one: Optuna would before checking its version."""
    options = {"connect_args": {"timeout": 60}} if url.startswith("sqlite") else None
    try:
        return optuna.storages.RDBStorage(url, engine_kwargs=options, skip_table_creation=_is_set_up(url))
    except RuntimeError as error:
        raise DecoctError(
            without_secrets(f"The study's database, {url}, is another Optuna's, and is left as it is. ", url)
            + str(error)
        ) from None


def _close_storage(storage: optuna.storages.RDBStorage) -> None:
    storage.remove_session()
    storage.engine.dispose()


def _is_set_up(url: str) -> bool:
    """Whether Optuna has made its tables. Alembic's, which records the schema's revision, is made last."""
    with create_engine(url, poolclass=NullPool).connect() as connection:
        tables = inspect(connection).get_table_names()
    if "alembic_version" in tables and "studies" not in tables:
        raise DecoctError(
            without_secrets(f"{url} holds the tables of another program, such as MLflow. ", url)
            + "Give --storage a database of its own."
        )
    return "alembic_version" in tables


def _sampler(name: str, seed: int) -> samplers.BaseSampler:
    if name == "random":
        return samplers.RandomSampler(seed)
    if name == "gp":
        return HypervolumeSampler(seed, _STARTUP_TRIALS)
    return samplers.TPESampler(
        seed=seed,
        n_startup_trials=_STARTUP_TRIALS,
        multivariate=True,
        gamma=lambda trials: min(math.ceil(_GOOD_SHARE * trials), _MOST_GOOD),
    )


def _suggest(trial: optuna.Trial, key: str, axis: Axis) -> None:
    if not isinstance(axis, Range):
        trial.suggest_categorical(key, axis)
    elif axis.whole:
        trial.suggest_int(key, int(axis.low), int(axis.high), step=int(axis.step or 1), log=axis.log)
    else:
        trial.suggest_float(key, axis.low, axis.high, step=axis.step, log=axis.log)


@contextmanager
def _quiet() -> Iterator[None]:
    """Silences Optuna's logs and warnings for the block alone, since the caller may use Optuna too."""
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        optuna.logging.set_verbosity(level)
