"""XLNet's permutation language modelling (Yang et al., 2019), with its two streams of attention."""

import torch
from torch import Tensor

from compress.errors import DecoctError
from compress.model.mixers.attention import MASKED
from compress.model.stack import Stack
from compress.model.student import Student
from distill.config import losses as config
from distill.data.batches import Batch
from distill.losses.self_supervised import SelfSupervised, WordHead, cross_entropy


class PermutedWords(SelfSupervised):
    """Predicts some of a row's tokens one after another, in a random order, from the rest and each other.

    Unlike a masked word, a target is seen by the targets that come after it, and the text stays whole.
    """

    Settings = config.PermutedWordSettings

    def build_heads(self, student: Student) -> None:
        if student.config.reversible:
            raise DecoctError("The permuted loss has two streams of its own. Remove student.reversible.")
        self.tokens.require_mask_token()
        self.head = WordHead(student)

    def compute(self, student: Student, batch: Batch) -> Tensor:
        order = self.draw_order(batch)
        return cross_entropy(self.logits(student, batch, order), batch.ids[order > 0])

    def draw_order(self, batch: Batch) -> Tensor:
        """Returns [B, L]: each target's place in the order, from 1, and 0 for the tokens that are given."""
        draws = torch.rand(batch.ids.shape, device=batch.ids.device)
        is_target = (draws < self.settings.rate) & self.tokens.text_mask(batch)
        # A query with no key to attend to would spread its attention over the hidden ones.
        is_target[:, 0] = False
        return (draws.argsort(1).argsort(1) + 1) * is_target

    def logits(self, student: Student, batch: Batch, order: Tensor) -> Tensor:
        """Returns the logits of each target, given only the tokens that come before it in `order`."""
        content = student.embeddings(batch.ids, batch.segments)
        # The query stream knows each token's position, and has the mask token in place of its content.
        query = student.embeddings(torch.full_like(batch.ids, self.tokens.mask_id or 0), batch.segments)
        _, query = two_stream_states(student.encoder, content, query, batch.mask, order)
        return self.head(query[order > 0])


def two_stream_states(
    stack: Stack, content: Tensor, query: Tensor, mask: Tensor, order: Tensor
) -> tuple[Tensor, Tensor]:
    """Runs both streams through the same weights. Each attends to the content stream alone.

    A token's content sees itself and what comes before it in `order`, and its query only the latter.
    """
    keys, own = order[:, None, None, :], order[:, None, :, None]
    hidden = torch.cat([keys > own, (keys >= own) & (keys > 0)], 2) * MASKED
    length, states = content.shape[1], torch.cat([content, query], 1)
    for step in stack.passes:
        mixer, ffn = stack.mixers[step.mixer], stack.ffns[step.ffn]
        attention, normed = mixer.layer, mixer.before(states)
        added = attention.context(mask, "both")[0].expand(-1, -1, length, -1).repeat(1, 1, 2, 1)
        queries, memory = attention.heads(attention.query, normed), attention.memory(normed[:, :length])
        states = mixer.after(states, attention.attend(queries, *memory, added + hidden))
        states = ffn.after(states, ffn.layer(ffn.before(states)))
    states = stack.norm(states)
    return states[:, :length], states[:, length:]
