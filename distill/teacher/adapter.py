"""Makes a transformers model answer like a student: the same call, the same `Outputs`."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn

from compress.errors import DecoctError
from compress.model.outputs import LOGITS, Attention, Dimensions, Outputs, Signals
from compress.sentence import SentenceHead
from compress.task import ONE_LABEL, Task
from distill.teacher.mixture import LayerMix, features_of

_RECORDING = "decoct_recording"
_records: ContextVar[list[Attention]] = ContextVar("records")


class Adapter(nn.Module):
    """A `head` takes the place of the model's own. Rows are padded on the right, with `pad_id`."""

    def __init__(
        self, model: Any, task: Task = ONE_LABEL, head: SentenceHead | LayerMix | None = None
    ) -> None:
        super().__init__()
        self.model, self.head = model, head
        config, depth = model.config, model.config.num_hidden_layers
        if config.pad_token_id is None:
            # GPT-2 has none, and finds a row's last token by it.
            config.pad_token_id = getattr(config, "eos_token_id", None) or 0
        self.pad_id: int = config.pad_token_id
        heads = config.num_attention_heads
        head_size = getattr(config, "head_dim", None) or config.hidden_size // heads
        outputs = head.width if isinstance(head, SentenceHead) else config.num_labels
        self.dimensions = Dimensions(
            config.hidden_size, (heads,) * depth, (head_size,) * depth, outputs, task
        )

    @property
    def token_table(self) -> Tensor:
        return self.model.get_input_embeddings().weight

    def forward(
        self, ids: Tensor, mask: Tensor, signals: Signals = LOGITS, segments: Tensor | None = None
    ) -> Outputs:
        inputs, back = self._inputs(ids, mask.long(), segments)
        inputs["output_hidden_states"] = bool(signals.hidden) or self.head is not None
        records: list[Attention] = []
        with self._recording(records) if signals.attention else nullcontext():
            result = (self.model if self.head is None else self.model.base_model)(**inputs)

        def in_place(states: Tensor) -> Tensor:
            return states if back is None else states.take_along_dim(back[..., None], 1)

        found = result.get("hidden_states") or result.get("encoder_hidden_states") or ()
        states = [in_place(each) for each in found]
        if isinstance(self.head, LayerMix):
            logits = self.head(features_of(states, mask))
        elif self.head is not None:
            logits = self.head(in_place(result.last_hidden_state), mask)
        elif "start_logits" in result:
            logits = in_place(torch.stack([result.start_logits, result.end_logits], -1))
        else:
            logits = in_place(result.logits) if self.dimensions.task.per_token else result.logits
        hidden = {layer: states[layer] for layer in signals.hidden}
        return Outputs(logits, hidden, {layer: records[layer - 1] for layer in signals.attention})

    def _inputs(
        self, ids: Tensor, mask: Tensor, segments: Tensor | None
    ) -> tuple[dict[str, Any], Tensor | None]:
        """The model's arguments and, if the tokens had to move, where each went."""
        config, inputs = self.model.config, {"input_ids": ids, "attention_mask": mask}
        if config.model_type != "xlnet":
            # GPT-2 takes segment ids too, and would read them as words.
            typed = segments is not None and getattr(config, "type_vocab_size", 0) > 1
            return inputs | ({"token_type_ids": segments} if typed else {}), None
        # XLNet pools the last place, which has a segment of its own, so its padding goes on the left.
        places, lengths = torch.arange(ids.shape[1], device=ids.device), mask.sum(1, keepdim=True)
        inputs["token_type_ids"] = 2 * (places == lengths - 1) if segments is None else segments
        moved = {name: part.gather(1, (places + lengths) % len(places)) for name, part in inputs.items()}
        return moved, (places - lengths) % len(places)

    @torch.no_grad()
    def flops(self, length: int) -> int:
        """As `compress.cost.flops` counts them. Torch's own counter misses attention on the CPU."""
        products = []

        def count(layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
            products.append(inputs[0].numel() * output.shape[-1])

        linear = [m for m in self.modules() if isinstance(m, nn.Linear) or type(m).__name__ == "Conv1D"]
        hooks = [layer.register_forward_hook(count) for layer in linear]
        ids = torch.ones((1, length), dtype=torch.int64, device=self.token_table.device)
        # BART looks for its end token.
        ids[:, -1] = self.model.config.eos_token_id if self.model.config.is_encoder_decoder else 1
        self(ids, torch.ones_like(ids))
        for hook in hooks:
            hook.remove()
        widths = zip(self.dimensions.heads, self.dimensions.head_sizes, strict=True)
        return 2 * (sum(products) + sum(2 * length * length * heads * size for heads, size in widths))

    @contextmanager
    def attention_by(self, implementation: str) -> Iterator[None]:
        before = self.model.config._attn_implementation
        self.model.set_attn_implementation(implementation)
        try:
            yield
        finally:
            self.model.set_attn_implementation(before)

    @contextmanager
    def _recording(self, records: list[Attention]) -> Iterator[None]:
        from transformers import AttentionInterface, AttentionMaskInterface

        AttentionInterface.register(_RECORDING, _record)
        # Without a mask function of the same name, padding is silently attended to.
        AttentionMaskInterface.register(_RECORDING, _mask)
        _records.set(records)
        with self.attention_by(_RECORDING):
            yield
        if len(records) != self.dimensions.depth:
            raise hidden_from_us(f"A {self.model.config.model_type} teacher")


def hidden_from_us(teacher: str) -> DecoctError:
    return DecoctError(
        f"{teacher} does not show its queries and keys, which the attention and relations losses need. "
        "The losses soft, gold, hidden and embedding work with it."
    )


def _mask(*args: Any, **options: Any) -> Any:
    from transformers.masking_utils import sdpa_mask

    # Asking whether the mask could be left out would make a training step wait for the GPU.
    return sdpa_mask(*args, **options | {"allow_is_causal_skip": False, "allow_is_bidirectional_skip": False})


def _record(module: nn.Module, query: Tensor, key: Tensor, value: Tensor, *args: Any, **options: Any) -> Any:
    from transformers.integrations.sdpa_attention import sdpa_attention_forward

    shared = query.shape[1] // key.shape[1]
    keys, values = (part.repeat_interleave(shared, 1) if shared > 1 else part for part in (key, value))
    _records.get().append(Attention(query, keys, values, options.get("scaling") or query.shape[-1] ** -0.5))
    return sdpa_attention_forward(module, query, key, value, *args, **options)
