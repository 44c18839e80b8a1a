"""All that a worker process is told about its study, as plain data that crosses a pipe."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from compress.settings import plain_data
from compress.task import Input
from distill.config.recipe import ROLES, Recipe
from distill.host.collection import MODELS
from distill.host.workspace import holds, partial_of
from distill.readers.plain_data import table_from_data
from distill.report.study import Length
from distill.search.axes import Space, space_from_data
from distill.search.rungs import Rungs
from distill.search.settings import DEFAULT_TRIALS, SearchSettings, Sizes
from distill.transfer.corpus import Inputs


@dataclass(frozen=True)
class WorkerSpec:
    """What the workers of one command run. `recipe` has the study's resolved transfer set.

    `setup` is the study's note of that name. `command` tells this command from others that share the study.
    `started` and `deadline` are on the wall clock. `held_out` are augmented rows that no trial trains on.
    """

    recipe: Recipe
    search: SearchSettings
    setup: dict[str, Any]
    inputs: Inputs
    plugins: list[str]
    storage: str
    study: str
    command: str
    out: str
    workers: int
    started: float
    deadline: float | None
    run_id: str | None
    held_out: Sequence[Input] = ()

    @property
    def space(self) -> Space:
        return space_from_data(self.setup["space"])

    @property
    def rungs(self) -> Rungs:
        return Rungs.stored_in(self.setup)

    @property
    def ranks_by_distance(self) -> bool:
        return bool(self.setup.get("by_distance"))

    @property
    def sizes(self) -> Sizes:
        return Sizes.of(self.search, self.recipe.budget)

    @property
    def trials(self) -> int | None:
        return self.search.trials or (None if self.deadline else DEFAULT_TRIALS)

    @property
    def costs(self) -> list[str]:
        return self.search.costs(self.sizes)

    def request(self, number: int) -> str:
        """Returns the name by which a trial's model folder is recognised as this study's."""
        return f"{self.setup['identity']} {model_name(number)}"

    def has_model(self, number: int) -> bool:
        return holds(self.folder(number), self.request(number))

    def folder(self, number: int) -> Path:
        return Path(self.out, MODELS, model_name(number))

    def checkpoint(self, number: int, length: Length) -> Path:
        name = f"{self.setup['identity']}-{model_name(number)}-{length}.safetensors"
        return partial_of(Path(self.out)) / name

    def checkpoint_at(self, number: int, share: float) -> Path | None:
        """Returns the checkpoint of the rung that ended at this share of a full run, if it is here."""
        path = self.checkpoint(number, "short" if share == self.rungs.short else "middle")
        return path if share and path.exists() else None

    def to_json(self) -> str:
        settings = {"recipe": self.recipe.to_data(), "search": plain_data(self.search)}
        return json.dumps(vars(self) | settings | {"inputs": asdict(self.inputs)})

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> "WorkerSpec":
        """Reads what `to_json` wrote. Run the plugins first, since the recipe may name their losses."""
        parts: dict[str, Any] = {
            "recipe": Recipe.from_data(data["recipe"]),
            "search": SearchSettings.from_data(data["search"]),
            "inputs": Inputs(*(list(map(table_from_data, data["inputs"][role])) for role in ROLES)),
            "held_out": [text if isinstance(text, str) else tuple(text) for text in data["held_out"]],
        }
        return cls(**data | parts)


def model_name(number: int) -> str:
    return f"trial-{number:02d}"
