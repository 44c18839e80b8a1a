"""The last hidden states to a task's answer."""

from torch import Tensor, nn

from compress.model.config import Pooling, StudentConfig
from compress.model.mixers import MASKED
from compress.model.stack import ACTIVATIONS


class ClassificationHead(nn.Module):
    def __init__(self, config: StudentConfig) -> None:
        super().__init__()
        size, dense = config.hidden_size, config.pooler != "none"
        self.pooling = config.pooling
        self.pooler = nn.Linear(size, size) if dense else nn.Identity()
        self.activation = ACTIVATIONS[config.pooler]() if dense else nn.Identity()
        self.dropout = nn.Dropout(config.dropout)
        self.classifier = nn.Linear(size, config.outputs)

    def forward(self, states: Tensor, mask: Tensor) -> Tensor:
        pooled = pool(states, mask, self.pooling)
        return self.classifier(self.dropout(self.activation(self.pooler(pooled))))


def pool(states: Tensor, mask: Tensor, pooling: Pooling) -> Tensor:
    """[B, L, H] to [B, H], over the real tokens only."""
    if pooling == "first":
        return states[:, 0]
    weights = mask[..., None].to(states.dtype)
    if pooling == "max":
        return (states + (1.0 - weights) * MASKED).amax(1)
    return (states * weights).sum(1) / weights.sum(1).clamp(min=1.0)
