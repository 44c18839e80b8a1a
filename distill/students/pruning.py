"""What is settled before the first cut: the vocabulary, the table's width and the tying of layers."""

from dataclasses import replace
from functools import partial

import torch

from compress import cost
from compress.budget import Fitter
from compress.errors import DecoctError
from compress.export.settings import Format
from compress.model.config import StudentConfig
from compress.model.student import Student
from compress.pruning.units import LEAST, Kind, PruneSettings, floor, thinned, tied_config

# From preset to preset the vocabulary grows as this power of the size, and the table's width as the rest.
_VOCABULARY_POWER = 0.4
# Beyond the tokens that the text shows, half as many again are worth their rows, or up to this many in all.
_USEFUL_TOKENS = 30_000
# A projection costs accuracy, so a table is factorised only for a budget under this share of the model.
_FACTORISE_BELOW = 0.6
NOT_PRUNABLE = (
    "Only plain attention can be pruned: no other mixer, and no causal, reversible or chunked layers. "
    "Distil a smaller student instead."
)


def kinds_of(prune: PruneSettings, format: Format) -> tuple[Kind, ...]:
    """In transformers' classes, the heads always fill the hidden width."""
    fixed = ("heads", "hidden") if format == "transformers" else ()
    return tuple(kind for kind in prune.units if kind not in fixed)


def size_start(
    config: StudentConfig,
    fitter: Fitter,
    prune: PruneSettings,
    format: Format,
    name: str,
    own_vocabulary: bool,
    trained: bool,
) -> tuple[StudentConfig, PruneSettings]:
    """`config` with the vocabulary to keep, and `prune` with its table's width. Refuses a hopeless budget.

    With `prune.keep` that share settles the blocks, and a size budget only trims the vocabulary.
    """
    if not config.is_plain:
        raise DecoctError(NOT_PRUNABLE)
    kinds, vocabulary = kinds_of(prune, format), fitter.vocabulary
    config = replace(config, vocab_size=min(config.vocab_size, vocabulary.largest))
    if prune.keep is None and _share(fitter, _restructured(config, prune)) < 1:
        whole = config
        if "vocabulary" in kinds and not own_vocabulary:
            whole = _useful(config, fitter)
            config = replace(config, vocab_size=_tokens(config, fitter, prune, kinds))
        if trained and not prune.embedding_size:
            prune = replace(prune, embedding_size=_width(config, whole, fitter, prune, kinds))
    shrink = partial(floor, kinds=kinds) if prune.keep is None else partial(thinned, keep=prune.keep)
    ending = replace(fitter, shrink=lambda each: shrink(_restructured(each, prune)))
    if "vocabulary" not in kinds:
        ending.check(config, f"pruned as far as prune.units allows, {name}")
        return config, prune
    return ending.trim(
        config, f"and pruned {'to the utmost' if prune.keep is None else 'as asked'}, {name}"
    ), prune


def restructure(student: Student, prune: PruneSettings, counts: torch.Tensor) -> Student:
    """`counts` are each token's in the text."""
    if not (prune.groups or prune.embedding_size):
        return student
    from compress.pruning.restructure import factorised, tied

    student = tied(student, prune.groups) if prune.groups else student
    return factorised(student, prune.embedding_size, counts) if prune.embedding_size else student


def _restructured(config: StudentConfig, prune: PruneSettings) -> StudentConfig:
    config = tied_config(config, prune.groups)[0] if prune.groups else config
    return replace(config, embedding_size=prune.embedding_size or config.embedding_size)


def _share(fitter: Fitter, config: StudentConfig) -> float:
    """Of the model, what the tighter budget allows."""
    params, size = fitter.budget.max_params, fitter.budget.max_size
    return min(
        params / cost.parameters(config) if params else 1, size / fitter.shipped_bytes(config) if size else 1
    )


def _useful(config: StudentConfig, fitter: Fitter) -> StudentConfig:
    most = max(_USEFUL_TOKENS, fitter.vocabulary.seen * 3 // 2)
    return replace(config, vocab_size=min(config.vocab_size, most))


def _tokens(config: StudentConfig, fitter: Fitter, prune: PruneSettings, kinds: tuple[Kind, ...]) -> int:
    vocabulary, useful = fitter.vocabulary, _useful(config, fitter)
    if (share := _share(fitter, _restructured(useful, prune))) >= 1:
        return replace(fitter, shrink=partial(_restructured, prune=prune)).trim(config, "").vocab_size
    # A table that cannot be narrowed must lose its whole share in rows.
    power = _VOCABULARY_POWER if "embedding" in kinds or prune.embedding_size else 1
    return max(vocabulary.smallest, round(useful.vocab_size * share**power))


def _width(
    config: StudentConfig, whole: StudentConfig, fitter: Fitter, prune: PruneSettings, kinds: tuple[Kind, ...]
) -> int | None:
    """With the rows that `config` keeps, the table then has the budget's share of the table in `whole`."""
    if config.factorised or config.positions == "sinusoidal" or "embedding" not in kinds:
        return None
    if _share(fitter, _restructured(config, prune)) >= _FACTORISE_BELOW:
        return None
    share = _share(fitter, _restructured(whole, prune)) * whole.vocab_size / config.vocab_size
    width = max(2 * LEAST["embedding"], 8 * round(config.hidden_size * share / 8))
    return width if width < config.hidden_size else None
