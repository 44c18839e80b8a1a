"""The `search` section of a recipe, and the range of student sizes that a study covers."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal

from annotated_types import Gt, Le

from compress.budget import Budget, parse_bytes, parse_count
from compress.errors import DecoctError
from compress.settings import Count, Size, parse, section
from distill.config.sources import RecipeSource, parse_set_value, read_recipe, without_resolved
from distill.tracking.run import flattened

DEFAULT_TRIALS = 24
_DEFAULT_MOST = {"params": 2_000_000, "bytes": 2_500_000}
# With no lower end, the range spans this factor. A tokenizer's bytes do not shrink as fast as weights.
_DEFAULT_SPAN = {"params": 12, "bytes": 8}


@dataclass(frozen=True)
class SearchSettings:
    # Short runs. By default 24, or as many as `--minutes` allows.
    trials: Size | None = None
    # The small end of the range; by default a twelfth of the large one.
    min_params: Size | None = None
    # The same for a study of bytes; by default an eighth.
    min_size: Size | None = None
    # A third, beside score and size.
    objective: Literal["latency", "flops"] | None = None
    # What draws the trials: a Gaussian process, Optuna's TPE, or chance.
    sampler: Literal["gp", "tpe", "random"] = "gp"
    # Whether the first trials are what `decoct distill` would train.
    presets: bool = True
    # A short run's share of a full run's epochs.
    short_share: Annotated[float, Gt(0), Le(1)] = 0.125
    # The bands whose best are trained in full. With as many as trials, all are.
    finalists: Count = 6
    # Axes to change, to add or, with `null`, to remove.
    space: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def from_data(cls, values: Mapping[str, Any]) -> "SearchSettings":
        given = dict(values) | {"space": section(values.get("space"), "search.space")}
        if given.get("min_params") is not None:
            given["min_params"] = parse_count(given["min_params"], "--min-params")
        if given.get("min_size") is not None:
            given["min_size"] = parse_bytes(given["min_size"], "--min-size")
        return parse(cls, given, "search")

    @property
    def cost(self) -> Literal["p95_ms", "flops"] | None:
        """The field of `TrialMetrics` that `objective` minimises."""
        if self.objective == "latency":
            return "p95_ms"
        return self.objective

    @property
    def extent(self) -> str:
        """Describes how far the study goes. A later command may change it, to take a finished one further."""
        return f"trials {self.trials}, finalists {self.finalists}"

    def costs(self, sizes: "Sizes") -> list[str]:
        """The fields of `TrialMetrics` that the study minimises."""
        return [sizes.measure, *filter(None, [self.cost])]


@dataclass(frozen=True)
class Sizes:
    """The range of sizes that a study covers, in parameters or in bytes."""

    measure: Literal["params", "bytes"]
    least: int
    most: int

    @classmethod
    def of(cls, search: SearchSettings, budget: Budget) -> "Sizes":
        measure: Literal["params", "bytes"] = "bytes" if budget.max_size or search.min_size else "params"
        if measure == "bytes" and search.min_params:
            raise DecoctError("This study measures size in bytes. Give --min-size in place of --min-params.")
        least = search.min_size or search.min_params
        most, flag = (budget.max_size, "size") if measure == "bytes" else (budget.max_params, "params")
        most = most or max(_DEFAULT_MOST[measure], 4 * (least or 0))
        if least and least >= most:
            raise DecoctError(f"--min-{flag} ({least:,}) must be below --max-{flag} ({most:,}).")
        return cls(measure, least or max(1, most // _DEFAULT_SPAN[measure]), most)

    @property
    def lowest_budget(self) -> float:
        """A limit a little inside the lower end, since a student comes out just under its budget."""
        return min(1.03 * self.least, self.most)

    def limits(self, budget: Budget) -> dict[str, float]:
        """Returns the limits that are set, as study.json has them."""
        limits = {name: getattr(budget, name) for name in ("max_params", "max_size", "max_latency")}
        limits["min_params" if self.measure == "params" else "min_size"] = self.least
        return {name: value for name, value in limits.items() if value}

    def budget(self, budget: Budget, most: float | None = None) -> Budget:
        """Returns `budget` with its limit on this measure at `most`, by default the range's upper end."""
        limit = round(most or self.most)
        if self.measure == "bytes":
            return replace(budget, max_size=limit)
        return replace(budget, max_params=limit)


def split_search(
    source: RecipeSource, settings: Mapping[str, Any], flags: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, Any], SearchSettings, set[str]]:
    """Returns the recipe and `settings` without `search`, that section, and the keys that the user set.

    In a saved recipe, the values that were resolved by rule count as not set.
    """
    values, _ = without_resolved(read_recipe(source))
    del values["settled"]
    search = section(values.pop("search", None), "search")
    parsed = {key: parse_set_value(key, value) for key, value in settings.items()}
    for key, value in parsed.items():
        if key.startswith("search.space."):
            axis = {key.removeprefix("search.space."): value}
            search["space"] = section(search.get("space"), "search.space") | axis
        elif key.startswith("search."):
            search[key.removeprefix("search.")] = value
    search |= {key: value for key, value in flags.items() if value is not None}
    others = {key: value for key, value in settings.items() if not key.startswith("search.")}
    given = dict(flattened(values)) | dict(flattened({key: parsed[key] for key in others}))
    fixed = {key for key, value in given.items() if value is not None}
    return values, others, SearchSettings.from_data(search), fixed
