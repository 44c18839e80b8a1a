"""The units that pruning can remove from a student, and the config that is left. Imports no torch."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Literal, NamedTuple, get_args

from annotated_types import Gt, Le

from compress.errors import DecoctError
from compress.model.config import FeedForwardConfig, MixerConfig, Pass, StackConfig, StudentConfig
from compress.settings import Size

Kind = Literal["ffn", "heads", "hidden", "embedding", "layers", "vocabulary"]
Importance = Literal["taylor", "magnitude", "random"]
# The fewest units that must stay. A norm over fewer numbers than this loses most of what it is given.
LEAST: dict[Kind, int] = {"ffn": 4, "heads": 1, "hidden": 8, "embedding": 4, "layers": 1}


@dataclass(frozen=True)
class PruneSettings:
    """The `prune` section of a recipe."""

    # The share of the blocks' weights that stays. A size budget then only trims the vocabulary.
    keep: Annotated[float, Gt(0), Le(1)] | None = None
    # How units are ranked.
    importance: Importance = "taylor"
    # What may go.
    units: tuple[Kind, ...] = get_args(Kind)
    # The number of pruning steps.
    steps: Size = 8
    # First narrows the embeddings to so many numbers a token.
    embedding_size: Size | None = None
    # First makes so many runs of layers share their middle layer's weights.
    groups: Size | None = None


class Site(NamedTuple):
    """A set of units that are numbered together: those of one stored block, or of the whole model."""

    kind: Kind
    block: int = 0


HIDDEN, EMBEDDING, LAYERS = Site("hidden"), Site("embedding"), Site("layers")
# The indices of the units to remove.
Removal = Mapping[Site, Sequence[int]]


def sites(config: StudentConfig, kinds: Collection[Kind] = get_args(Kind)) -> dict[Site, int]:
    """Returns how many units each site has. The vocabulary is no site: it is trimmed before any training."""
    stack = config.encoder
    found = {Site("ffn", block): ffn.width for block, ffn in enumerate(stack.ffns)}
    found |= {Site("heads", n): each.heads for n, each in enumerate(stack.mixers) if each.has_scores}
    found |= {LAYERS: len(stack.passes), HIDDEN: config.hidden_size}
    if config.factorised:
        found[EMBEDDING] = config.embedding_size
    if config.positions == "sinusoidal":
        # The sinusoids of a narrower table are other ones.
        del found[EMBEDDING if config.factorised else HIDDEN]
    return {site: count for site, count in found.items() if site.kind in kinds}


def after_removing(config: StudentConfig, removal: Removal) -> StudentConfig:
    """Returns the config without these units, and without any block that no pass applies any more."""
    stack = config.encoder
    hidden = config.hidden_size - len(removal.get(HIDDEN, ()))
    size = config.embedding_size - len(removal.get(EMBEDDING, ())) if config.factorised else hidden
    passes = [step for number, step in enumerate(stack.passes) if number not in removal.get(LAYERS, ())]
    mixers, ffns = used_blocks(passes)
    smaller = StackConfig(
        tuple(_fewer_heads(stack.mixers[n], removal.get(Site("heads", n), ())) for n in mixers),
        tuple(FeedForwardConfig(stack.ffns[n].width - len(removal.get(Site("ffn", n), ()))) for n in ffns),
        tuple(Pass(mixers.index(step.mixer), ffns.index(step.ffn)) for step in passes),
    )
    return replace(config, hidden_size=hidden, embedding_size=size, stacks={"encoder": smaller})


def used_blocks(passes: Sequence[Pass]) -> tuple[list[int], list[int]]:
    """Returns the indices of the mixers and of the FFNs that these passes apply."""
    return sorted({step.mixer for step in passes}), sorted({step.ffn for step in passes})


def smallest_config(config: StudentConfig, kinds: Collection[Kind]) -> StudentConfig:
    """Returns the smallest config that removing these kinds of unit must reach, whichever layer is left."""
    removal = {site: range(max(0, count - LEAST[site.kind])) for site, count in sites(config, kinds).items()}
    least = after_removing(config, removal)
    if config.factorised and least.hidden_size <= least.embedding_size < config.hidden_size:
        least = replace(least, hidden_size=least.embedding_size + 1)
    if LAYERS not in removal:
        return least
    left = after_removing(config, removal | {LAYERS: ()}).encoder
    mixer, ffn = max(left.mixers, key=lambda m: m.width), max(left.ffns, key=lambda f: f.width)
    return replace(least, stacks={"encoder": StackConfig((mixer,), (ffn,), (Pass(0, 0),))})


def estimate_pruned(config: StudentConfig, keep: float) -> StudentConfig:
    """Returns a config that costs what `config` will with this share of its blocks' weights. Not to build."""
    stack = config.encoder
    mixers = tuple(replace(m, head_size=max(1, round(keep * m.head_size))) for m in stack.mixers)
    ffns = tuple(FeedForwardConfig(max(1, round(keep * ffn.width))) for ffn in stack.ffns)
    return replace(config, stacks={"encoder": replace(stack, mixers=mixers, ffns=ffns)})


def tied_config(config: StudentConfig, groups: int) -> tuple[StudentConfig, list[Pass]]:
    """Returns the config with `groups` runs of passes, a block each, and the passes that own the blocks."""
    passes = config.encoder.passes
    stored = max(map(len, used_blocks(passes)))
    if groups >= stored:
        raise DecoctError(f"--tie takes fewer groups than this model's {stored} stored blocks, not {groups}.")
    group_of = [number * groups // len(passes) for number in range(len(passes))]
    middles = [group_of.index(group) + (group_of.count(group) - 1) // 2 for group in range(groups)]
    stack = after_removing(config, {LAYERS: [n for n in range(len(passes)) if n not in middles]}).encoder
    stack = replace(stack, passes=tuple(stack.passes[group] for group in group_of))
    return replace(config, stacks={"encoder": stack}), [passes[number] for number in middles]


def _fewer_heads(mixer: MixerConfig, gone: Sequence[int]) -> MixerConfig:
    biases = tuple(bias for head, bias in enumerate(mixer.biases) if head not in gone)
    return replace(mixer, heads=mixer.heads - len(gone), biases=biases)
