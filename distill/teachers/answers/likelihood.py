"""The exact log-likelihood of each of several endings of a prompt, with what they share computed once."""

import copy
import inspect
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from distill.host.devices import autocast
from distill.host.progress import note

Ids = Sequence[int]

# About this many tokens go through the model at once.
_BATCH_TOKENS = 1024
# The most that a tree's log-likelihood may differ from a plain pass's, by rounding alone.
_TOLERANCE = 5e-3


class Question(NamedTuple):
    """A prompt, and the endings to score after it."""

    prompt: Ids
    endings: Sequence[Ids]


class EncoderDecoderScorer:
    """Runs the encoder once for each prompt. Its endings share the keys and values of cross-attention.

    With `bf16`, matrix products are in BF16, and the sums between layers stay in FP32.
    """

    def __init__(self, model: Any, bf16: bool) -> None:
        self._model, self._bf16 = model, bf16
        if bf16:
            # Autocast would convert them for every batch. The output layer may be the embedding table.
            for module in model.modules():
                if isinstance(module, nn.Linear) and module is not model.get_output_embeddings():
                    module.to(torch.bfloat16)
        settings = model.generation_config
        start = settings.decoder_start_token_id
        self._start = model.config.decoder_start_token_id if start is None else start

    def score(self, questions: Sequence[Question]) -> Iterator[list[float]]:
        """Yields the log-likelihoods of each question's endings, in order."""
        batch: list[Question] = []
        for question in questions:
            size = sum(len(each.prompt) for each in (*batch, question))
            if batch and size > _BATCH_TOKENS:
                yield from self._score_batch(batch)
                batch = []
            batch.append(question)
        if batch:
            yield from self._score_batch(batch)

    def _score_batch(self, questions: Sequence[Question]) -> list[list[float]]:
        with torch.inference_mode(), autocast(self._model.device, self._bf16):
            return self._encode_and_decode(questions)

    def _encode_and_decode(self, questions: Sequence[Question]) -> list[list[float]]:
        from transformers import DynamicCache, EncoderDecoderCache

        cache = EncoderDecoderCache(DynamicCache(), DynamicCache())
        ids, mask = _padded([each.prompt for each in questions], self._model.device)
        states = self._model.get_encoder()(input_ids=ids, attention_mask=mask).last_hidden_state
        start = torch.full_like(ids[:, :1], self._start)
        first = self._model(
            encoder_outputs=(states,),
            attention_mask=mask,
            decoder_input_ids=start,
            **_using(self._model, cache),
        )
        first_scores = first.logits[:, 0].float().log_softmax(-1)
        found: list[list[float]] = [[] for _ in questions]
        for rows, endings in _chunks(questions):
            targets, is_token = _padded(endings, ids.device)
            scores = first_scores[rows, targets[:, 0]]
            if targets.shape[1] > 1:
                logits = self._model(
                    encoder_outputs=(_rows_of(states, rows),),
                    attention_mask=mask[rows],
                    decoder_input_ids=targets[:, :-1],
                    **_using(self._model, _cache_of(cache, rows)),
                ).logits
                later = logits.float().log_softmax(-1).gather(-1, targets[:, 1:, None])[..., 0]
                scores += (later * is_token[:, 1:]).sum(1)
            for row, score in zip(rows, scores.tolist(), strict=True):
                found[row].append(score)
        return found


class CausalScorer:
    """Runs a batch as one prefix tree, after a KV cache of the start that it shares with the last batch.

    Each token attends only to its ancestors, so a row is read once however many endings it has. Models that
    cannot be run so, such as recurrent ones, are found by comparison, and get a plain pass for each ending.
    """

    def __init__(self, model: Any) -> None:
        self._model = model
        self._cache: Any = None
        self._cached: Ids = []
        self.uses_trees = True
        self._longest_checked = 0

    def score(self, questions: Sequence[Question]) -> Iterator[list[float]]:
        """Yields the log-likelihoods of each question's endings, in order."""
        batch: list[Question] = []
        tree = _Tree()
        for question in questions:
            batch.append(question)
            tree.add(question)
            if len(tree.tokens) - len(_shared_start(batch)) >= _BATCH_TOKENS // 2:
                yield from self._score_batch(batch, tree)
                batch, tree = [], _Tree()
        if batch:
            yield from self._score_batch(batch, tree)

    @torch.inference_mode()
    def _score_batch(self, questions: Sequence[Question], tree: "_Tree") -> list[list[float]]:
        if self.uses_trees:
            # An architecture that takes no such mask, cache or positions fails in a way of its own.
            with suppress(TypeError, ValueError, AttributeError, LookupError, RuntimeError):
                scores = self._score_tree(tree, _shared_start(questions))
                if self._agrees(questions[-1], scores[-1], len(tree.tokens)):
                    return scores
            self.uses_trees, self._cache = False, None
            note("This model cannot share a prompt between labels, so it reads each row once for each label.")
        return [[self._score_plainly(each.prompt, ending) for ending in each.endings] for each in questions]

    def _agrees(self, question: Question, scores: Sequence[float], length: int) -> bool:
        """Compares the last ending with a plain pass, if the tree is longer than those that were checked."""
        if length <= self._longest_checked:
            return True
        self._longest_checked = length
        return abs(scores[-1] - self._score_plainly(question.prompt, question.endings[-1])) < _TOLERANCE

    def _score_plainly(self, prompt: Ids, ending: Ids) -> float:
        ids = torch.tensor([[*prompt, *ending]], device=self._model.device)
        logits = self._model(input_ids=ids[:, :-1], use_cache=False, logits_to_keep=len(ending)).logits
        return logits[0, -len(ending) :].log_softmax(-1).gather(1, ids[0, -len(ending) :, None]).sum().item()

    def _score_tree(self, tree: "_Tree", start: Ids) -> list[list[float]]:
        device = self._model.device
        cached = self._keep_cached(start)
        # Only the nodes that an ending's token follows need logits.
        parents = sorted({tree.parents[node] for paths in tree.paths for path in paths for node in path})
        positions = torch.tensor(tree.positions, device=device)
        logits = self._model(
            input_ids=torch.tensor([tree.tokens[cached:]], device=device),
            position_ids=positions[None, cached:],
            attention_mask=self._masks(tree.ancestors(cached).to(device), positions),
            logits_to_keep=torch.tensor(parents, device=device) - cached,
            **_using(self._model, self._cache),
        ).logits[0]
        self._cached = start
        scores = dict(zip(parents, logits.log_softmax(-1).cpu().numpy(), strict=True))
        return [
            [sum(float(scores[tree.parents[node]][tree.tokens[node]]) for node in path) for path in paths]
            for paths in tree.paths
        ]

    def _keep_cached(self, start: Ids) -> int:
        """Cuts the cache back to the tokens that `start` begins with, and returns their number."""
        from transformers import DynamicCache

        kept = len(common_prefix([self._cached, start]))
        self._cached = start[:kept]
        if not kept:
            # With no config it keeps every token, even in layers with a sliding window.
            self._cache = DynamicCache()
        elif spare := self._cache.get_seq_length() - kept:
            self._cache.crop(-spare)
        return kept

    def _masks(self, visible: Tensor, positions: Tensor) -> Tensor | dict[str, Tensor]:
        """Returns the additive attention mask, or one for each kind of layer if some have a window."""
        config, dtype = self._model.config.get_text_config(), self._model.dtype

        def additive(allowed: Tensor) -> Tensor:
            return torch.where(allowed, 0.0, torch.finfo(dtype).min).to(dtype)[None, None]

        if not (window := getattr(config, "sliding_window", None)):
            return additive(visible)
        is_near = positions[-len(visible) :, None] - positions < window
        if not getattr(config, "layer_types", None):
            return additive(visible & is_near)
        return {"full_attention": additive(visible), "sliding_attention": additive(visible & is_near)}


class _Tree:
    """A prefix tree of prompts and their endings. A node comes after its parent, and the first has -1."""

    def __init__(self) -> None:
        self.tokens: list[int] = []
        self.parents: list[int] = []
        self.positions: list[int] = []
        # For each question, the nodes of each ending.
        self.paths: list[list[list[int]]] = []
        self._children: dict[tuple[int, int], int] = {}

    def add(self, question: Question) -> None:
        last = self._extend(-1, question.prompt)[-1]
        self.paths.append([self._extend(last, ending) for ending in question.endings])

    def ancestors(self, first: int) -> Tensor:
        """Returns what each node from `first` on may attend to. Earlier nodes are ancestors of all."""
        visible = torch.zeros(len(self.tokens) - first, len(self.tokens), dtype=torch.bool)
        visible[:, :first] = True
        for row, parent in enumerate(self.parents[first:]):
            if parent >= first:
                visible[row] = visible[parent - first]
            visible[row, first + row] = True
        return visible

    def _extend(self, node: int, ids: Ids) -> list[int]:
        path = []
        for token in ids:
            if (node, token) not in self._children:
                self._children[node, token] = len(self.tokens)
                self.tokens.append(token)
                self.parents.append(node)
                self.positions.append(self.positions[node] + 1 if node >= 0 else 0)
            node = self._children[node, token]
            path.append(node)
        return path


def _shared_start(questions: Sequence[Question]) -> Ids:
    """Returns the start of all the prompts, short of any one's last token, whose logits are needed."""
    return common_prefix([each.prompt[:-1] for each in questions])


def common_prefix(sequences: Sequence[Ids]) -> Ids:
    low, high = min(map(list, sequences)), max(map(list, sequences))
    return low[: next((place for place, token in enumerate(low) if token != high[place]), len(low))]


def _chunks(questions: Sequence[Question]) -> Iterator[tuple[list[int], list[Ids]]]:
    """Yields the endings to decode together, with the row of each.

    Rows are decoded together only if they have few endings, since each ending then copies its row's cache.
    """
    copied = sum(len(each.prompt) * len(each.endings) for each in questions)
    groups = [list(enumerate(questions))]
    if copied > 8 * _BATCH_TOKENS:
        groups = [[pair] for pair in groups[0]]
    for group in groups:
        pairs = [(row, ending) for row, question in group for ending in question.endings]
        size = max(1, _BATCH_TOKENS // max(len(ending) for _, ending in pairs))
        for start in range(0, len(pairs), size):
            rows, endings = zip(*pairs[start : start + size], strict=True)
            yield list(rows), list(endings)


def _rows_of(tensor: Tensor, rows: Sequence[int]) -> Tensor:
    """Selects rows, which are in order. One row that is repeated is not copied."""
    if rows[0] == rows[-1]:
        return tensor[rows[0]].expand(len(rows), *tensor.shape[1:])
    return tensor[list(rows)]


def _cache_of(cache: Any, rows: Sequence[int]) -> Any:
    """Returns an encoder-decoder's cache for these rows, and leaves `cache` as it is."""
    parts = [copy.copy(part) for part in (cache.self_attention_cache, cache.cross_attention_cache)]
    for part in parts:
        part.layers = [copy.copy(layer) for layer in part.layers]
        for layer in part.layers:
            layer.keys, layer.values = _rows_of(layer.keys, rows), _rows_of(layer.values, rows)
    return type(cache)(*parts)


def _using(model: Any, cache: Any) -> dict[str, Any]:
    """Returns the arguments that make a pass read and extend `cache`, which transformers 5 has renamed."""
    is_renamed = "cache" in inspect.signature(model.forward).parameters
    return {"cache" if is_renamed else "past_key_values": cache, "use_cache": True}


def _padded(sequences: Sequence[Ids], device: torch.device) -> tuple[Tensor, Tensor]:
    """Returns the ids, padded on the right, and the mask of those that are real."""
    ids = pad_sequence([torch.tensor(each) for each in sequences], batch_first=True, padding_value=-1)
    return ids.clamp(min=0).to(device), (ids >= 0).long().to(device)
