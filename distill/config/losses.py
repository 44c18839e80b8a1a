"""The `losses` section of a recipe: each built-in loss's settings, and the lookup of a user's own loss."""

from collections.abc import Collection
from dataclasses import dataclass
from importlib.metadata import entry_points
from typing import Annotated, Any, Literal

from annotated_types import Gt, Lt

from compress.errors import DecoctError, suggestion
from compress.settings import Count, NonNegative, Positive, Size

NamedLayerMap = Literal["halves", "sixths", "uniform", "top", "bottom"]
LayerMap = NamedLayerMap | dict[Size, Size]
MaskUnit = Literal["piece", "word", "span"]
Rate = Annotated[float, Gt(0), Lt(1)]


@dataclass(frozen=True)
class LossSettings:
    # What the loss is multiplied by; 0 turns it off.
    weight: NonNegative = 1.0


class HasSettings:
    """The base of `Loss` by which a loss is recognised without importing torch."""

    Settings = LossSettings


@dataclass(frozen=True)
class SoftLabelSettings(LossSettings):
    # The softmax temperature, T. `auto` chooses it from the teacher's confidence.
    temperature: Positive | Literal["auto"] = "auto"
    # Whether the loss is multiplied by T squared.
    times_t_squared: bool = True


@dataclass(frozen=True)
class HiddenStateSettings(LossSettings):
    # Which teacher layers each pass learns from. `auto` is `sixths` for a hybrid preset, and else `halves`.
    layers: Literal["auto", NamedLayerMap] | dict[Size, Size] = "auto"


@dataclass(frozen=True)
class AttentionSettings(LossSettings):
    # Which teacher layer each pass learns from.
    layers: LayerMap = "uniform"


@dataclass(frozen=True)
class RelationSettings(LossSettings):
    # The number of relation heads; by default up to 48, each of 8 dimensions or more.
    heads: Size | None = None
    # The layer whose relations are learnt; by default the teacher's last.
    teacher_layer: Size | None = None


@dataclass(frozen=True)
class SelfSupervisedSettings(LossSettings):
    def check_student(self, name: str, mixers: Collection[str], causal: bool) -> None:
        """Refuses a student with these mixers if it cannot learn from this loss, which is called `name`."""
        if set(mixers) == {"none"}:
            raise DecoctError(f"The {name} loss needs a mixer, or no token sees another.")


@dataclass(frozen=True)
class MaskedWordSettings(SelfSupervisedSettings):
    # The share of the tokens that are chosen for prediction.
    rate: Rate = 0.15
    # What is masked at a time.
    unit: MaskUnit = "piece"
    # Above 0, a word is predicted from the mean of this many states on each side.
    window: Count = 0

    def check_student(self, name: str, mixers: Collection[str], causal: bool) -> None:
        if set(mixers) == {"none"} and not self.window:
            advice = "Give it one, or set losses.masked.window."
            raise DecoctError(f"The {name} loss needs a mixer, or no token sees another. {advice}")


@dataclass(frozen=True)
class ReplacedWordSettings(SelfSupervisedSettings):
    # The share of the tokens that the generator fills in.
    rate: Rate = 0.15
    # The weight of detecting the replaced tokens, against the generator's loss.
    detection: Positive = 50.0


@dataclass(frozen=True)
class NextWordSettings(SelfSupervisedSettings):
    # With `both`, a second pass reads the row backwards.
    direction: Literal["forward", "both"] = "forward"

    def check_student(self, name: str, mixers: Collection[str], causal: bool) -> None:
        if "lsh" in mixers:
            raise DecoctError(
                f"The {name} loss cannot go with the lsh mixer, whose sorting depends on later tokens."
            )
        if causal and self.direction == "both":
            raise DecoctError(f"The {name} loss cannot go in both directions in a causal student.")


@dataclass(frozen=True)
class PermutedWordSettings(SelfSupervisedSettings):
    # The share of the tokens that are predicted: the last ones of a random order.
    rate: Rate = 0.17

    def check_student(self, name: str, mixers: Collection[str], causal: bool) -> None:
        if set(mixers) != {"attention"} or causal:
            raise DecoctError(
                f"The {name} loss hides tokens in any order, which only attention that is not causal can do."
            )


BUILT_IN_SETTINGS: dict[str, type[LossSettings]] = {
    "soft": SoftLabelSettings,
    "gold": LossSettings,
    "embedding": LossSettings,
    "hidden": HiddenStateSettings,
    "attention": AttentionSettings,
    "relations": RelationSettings,
    "masked": MaskedWordSettings,
    "replaced": ReplacedWordSettings,
    "next-word": NextWordSettings,
    "permuted": PermutedWordSettings,
    "next-sentence": SelfSupervisedSettings,
    "sentence-order": SelfSupervisedSettings,
}
# The other built-in names were free in earlier releases, so a stored recipe may mean a user's loss by one of
# them. A user's loss of such a name therefore comes first.
RESERVED_NAMES = ("soft", "gold", "embedding", "hidden", "attention", "relations")
# The classes that were given to `decoct.register_loss`, by name.
REGISTERED: dict[str, Any] = {}


def user_loss(name: str) -> Any:
    """Returns the user's class for a loss, registered or from an entry point; None for a built-in loss."""
    if name in REGISTERED:
        return REGISTERED[name]
    if name in RESERVED_NAMES:
        return None
    installed = entry_points(group="decoct.losses")
    if name in installed.names:
        return check_loss_class(name, installed[name].load())
    if name in BUILT_IN_SETTINGS:
        return None
    hint = suggestion(name, [*BUILT_IN_SETTINGS, *REGISTERED, *sorted(installed.names)])
    raise DecoctError(f"Unknown loss {name!r}. {hint} For one of your own, add --plugin FILE.")


def settings_class(name: str) -> type[LossSettings]:
    kind = user_loss(name)
    return kind.Settings if kind else BUILT_IN_SETTINGS[name]


def check_loss_class(name: str, kind: Any) -> Any:
    if not (isinstance(kind, type) and issubclass(kind, HasSettings)):
        raise DecoctError(f"The loss {name!r} must be a subclass of decoct.Loss.")
    return kind


def no_attention(name: str) -> DecoctError:
    return DecoctError(
        f"The {name} loss needs a layer of plain attention, and this student has none: other mixers have no "
        "scores, and causal or reversible layers do not keep them all. "
        "Use the hidden loss, or student.mixer=attention."
    )
