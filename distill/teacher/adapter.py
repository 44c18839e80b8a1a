"""Makes a transformers classifier answer like a student: the same call, the same `Outputs`."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn

from compress.errors import DecoctError
from compress.model.outputs import LOGITS, Attention, Dimensions, Outputs, Signals

_RECORDING = "decoct_recording"
_records: ContextVar[list[Attention]] = ContextVar("records")


class Adapter(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        config, depth = model.config, model.config.num_hidden_layers
        heads = config.num_attention_heads
        head_size = getattr(config, "head_dim", None) or config.hidden_size // heads
        self.dimensions = Dimensions(
            config.hidden_size, (heads,) * depth, (head_size,) * depth, config.num_labels
        )

    @property
    def token_table(self) -> Tensor:
        return self.model.get_input_embeddings().weight

    def forward(self, ids: Tensor, mask: Tensor, signals: Signals = LOGITS) -> Outputs:
        inputs = {"input_ids": ids, "attention_mask": mask, "output_hidden_states": bool(signals.hidden)}
        records: list[Attention] = []
        if signals.attention:
            with self._recording(records):
                result = self.model(**inputs)
        else:
            result = self.model(**inputs)
        hidden = {layer: result.hidden_states[layer] for layer in signals.hidden}
        return Outputs(result.logits, hidden, {layer: records[layer - 1] for layer in signals.attention})

    @torch.no_grad()
    def flops(self, length: int) -> int:
        """As `compress.cost.flops` counts them. Torch's own counter misses attention on the CPU."""
        products = []

        def count(layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
            products.append(inputs[0].numel() * output.shape[-1])

        linear = [m for m in self.modules() if isinstance(m, nn.Linear) or type(m).__name__ == "Conv1D"]
        hooks = [layer.register_forward_hook(count) for layer in linear]
        ids = torch.ones((1, length), dtype=torch.int64, device=self.token_table.device)
        self(ids, ids)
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
            raise DecoctError(
                f"A {self.model.config.model_type} teacher does not show its queries and keys, which the "
                "attention and relations losses need. Leave those out, or choose another teacher."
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
