"""Prepares a student for pruning: chooses its vocabulary and its embeddings' width, and ties layers."""

from dataclasses import replace
from functools import partial

import torch

from compress import cost
from compress.budget import BudgetFitter
from compress.errors import DecoctError
from compress.export.settings import Format
from compress.model.config import StudentConfig
from compress.model.student import Student
from compress.pruning.units import LEAST, Kind, PruneSettings, estimate_pruned, smallest_config, tied_config
from distill.config.recipe import NOT_PRUNABLE, StudentSettings

# From preset to preset the vocabulary grows as this power of the size, and the table's width as the rest.
_VOCABULARY_POWER = 0.4
# Beyond the tokens that the text shows, half as many again are worth their rows, or up to this many in all.
_USEFUL_TOKENS = 30_000
# A projection costs accuracy, so a table is factorised only for a budget under this share of the model.
_FACTORISE_BELOW = 0.6


def prunable_kinds(prune: PruneSettings, format: Format) -> tuple[Kind, ...]:
    """Returns the kinds of unit that may be pruned. In transformers' classes, heads fill the hidden width."""
    fixed = ("heads", "hidden") if format == "transformers" else ()
    return tuple(kind for kind in prune.units if kind not in fixed)


def plan_pruning(
    config: StudentConfig,
    fitter: BudgetFitter,
    prune: PruneSettings,
    format: Format,
    name: str,
    asked: StudentSettings,
) -> tuple[StudentConfig, PruneSettings]:
    """Returns `config` with the vocabulary to keep, and `prune` with the embeddings' width.

    With `prune.keep` that share decides the blocks, and a size budget only trims the vocabulary. A budget
    that pruning cannot reach is refused, in a message that calls the model `name`.
    """
    if not config.is_prunable:
        raise DecoctError(NOT_PRUNABLE)
    kinds = prunable_kinds(prune, format)
    config = replace(config, vocab_size=min(config.vocab_size, fitter.vocabulary.largest))
    if prune.keep is None and _allowed_share(config, fitter, prune) < 1:
        whole = config
        if "vocabulary" in kinds and "vocab_size" not in asked.shape:
            whole = _with_useful_tokens(config, fitter)
            config = replace(config, vocab_size=_vocab_size(config, fitter, prune, kinds))
        if asked.checkpoint and not prune.embedding_size and "embedding" in kinds:
            prune = replace(prune, embedding_size=_embedding_size(config, whole, fitter, prune))
    shrink = (
        partial(smallest_config, kinds=kinds)
        if prune.keep is None
        else partial(estimate_pruned, keep=prune.keep)
    )
    after_pruning = replace(fitter, shrink=lambda each: shrink(_restructured(each, prune)))
    if "vocabulary" not in kinds:
        after_pruning.check(config, f"pruned as far as prune.units allows, {name}")
        return config, prune
    extent = "to the utmost" if prune.keep is None else "as asked"
    return after_pruning.trim(config, f"and pruned {extent}, {name}"), prune


def restructure(student: Student, prune: PruneSettings, counts: torch.Tensor) -> Student:
    """Ties layers and factorises the embeddings, as `prune` asks. `counts` are the tokens' frequencies."""
    if not (prune.groups or prune.embedding_size):
        return student
    from compress.pruning.surgery import factorise_embeddings, tie_layers

    student = tie_layers(student, prune.groups) if prune.groups else student
    return factorise_embeddings(student, prune.embedding_size, counts) if prune.embedding_size else student


def _restructured(config: StudentConfig, prune: PruneSettings) -> StudentConfig:
    config = tied_config(config, prune.groups)[0] if prune.groups else config
    return replace(config, embedding_size=prune.embedding_size or config.embedding_size)


def _allowed_share(config: StudentConfig, fitter: BudgetFitter, prune: PruneSettings) -> float:
    """Returns the share of the restructured model that the tighter budget allows."""
    config = _restructured(config, prune)
    params, size = fitter.budget.max_params, fitter.budget.max_size
    by_params = params / cost.parameters(config) if params else 1
    return min(by_params, size / fitter.size_bound(config) if size else 1)


def _with_useful_tokens(config: StudentConfig, fitter: BudgetFitter) -> StudentConfig:
    most = max(_USEFUL_TOKENS, fitter.vocabulary.seen * 3 // 2)
    return replace(config, vocab_size=min(config.vocab_size, most))


def _vocab_size(
    config: StudentConfig, fitter: BudgetFitter, prune: PruneSettings, kinds: tuple[Kind, ...]
) -> int:
    useful = _with_useful_tokens(config, fitter)
    share = _allowed_share(useful, fitter, prune)
    if share >= 1:
        return replace(fitter, shrink=partial(_restructured, prune=prune)).trim(config, "").vocab_size
    # A table that cannot be narrowed must lose its whole share in rows.
    power = _VOCABULARY_POWER if "embedding" in kinds or prune.embedding_size else 1
    return max(fitter.vocabulary.smallest, round(useful.vocab_size * share**power))


def _embedding_size(
    config: StudentConfig, whole: StudentConfig, fitter: BudgetFitter, prune: PruneSettings
) -> int | None:
    """Returns the width at which `config`'s table is the budget's share of `whole`'s; None to leave it."""
    if config.factorised or config.positions == "sinusoidal":
        return None
    if _allowed_share(config, fitter, prune) >= _FACTORISE_BELOW:
        return None
    share = _allowed_share(whole, fitter, prune) * whole.vocab_size / config.vocab_size
    width = max(2 * LEAST["embedding"], 8 * round(config.hidden_size * share / 8))
    return width if width < config.hidden_size else None
