"""The one student class. With the right config it is BERT or ALBERT."""

from torch import Tensor, nn

from compress.model.config import Side, StudentConfig
from compress.model.embeddings import Embeddings
from compress.model.heads import Head
from compress.model.outputs import LOGITS, Dimensions, Outputs, Signals
from compress.model.stack import Stack

BERT_INITIAL_STD = 0.02


class Student(nn.Module):
    def __init__(self, config: StudentConfig) -> None:
        super().__init__()
        self.config = config
        self.embeddings = Embeddings(config)
        self.encoder = Stack(config.encoder, config)
        self.head = Head(config)
        for module in self.modules():
            # Large random rows would drown what a rare word learns.
            if isinstance(module, nn.Embedding):
                nn.init.normal_(module.weight, std=BERT_INITIAL_STD)
            # A post-norm stack trains only from small weights. A pre-norm one is quicker with torch's own.
            if isinstance(module, nn.Linear) and config.norm == "post":
                nn.init.normal_(module.weight, std=BERT_INITIAL_STD)
                nn.init.zeros_(module.bias)

    def forward(
        self,
        ids: Tensor,
        mask: Tensor,
        signals: Signals = LOGITS,
        segments: Tensor | None = None,
        side: Side = "both",
    ) -> Outputs:
        """`ids` and `mask` are [B, L], padded on the right. The ids under the padding make no difference."""
        states, hidden, attention = self.encoder(self.embeddings(ids, segments), mask, signals, side)
        return Outputs(self.head(states, mask), hidden, attention)

    @property
    def dimensions(self) -> Dimensions:
        mixers = [self.config.encoder.mixers[step.mixer] for step in self.config.encoder.passes]
        heads = tuple(mixer.heads * (mixer.is_plain and not self.config.reversible) for mixer in mixers)
        sizes = tuple(mixer.head_size for mixer in mixers)
        return Dimensions(self.config.hidden_size, heads, sizes, self.config.outputs, self.config.task)

    @property
    def token_table(self) -> Tensor:
        return self.embeddings.tokens.get_parameter("weight")
