"""What a column's header says about a teacher's answers."""

import re
from collections.abc import Sequence

from distill.readers.columns import Column, name_set
from distill.readers.soft_labels.numbers import LOG_PROBABILITIES, LOGITS, PROBABILITIES, VOTES, Scale

# What a word of a header says that its numbers are.
SCALE_WORDS = {
    **dict.fromkeys(name_set("p prob probs proba probas probability probabilities"), PROBABILITIES),
    **dict.fromkeys(name_set("conf confidence confidences certainty"), PROBABILITIES),
    **dict.fromkeys(name_set("logit logits"), LOGITS),
    **dict.fromkeys(name_set("logp logprob logprobs"), LOG_PROBABILITIES),
    **dict.fromkeys(name_set("vote votes counts"), VOTES),
}
# These head probabilities, and as often ratings.
SCORE_WORDS = name_set("score scores")
PREDICTION_WORDS = name_set("pred preds predicted prediction predictions top answer")
_MODEL_WORDS = name_set("teacher model llm gpt")
# The key of a column of confidences. Its `prefix` tells which labels it belongs to.
CONFIDENCE = re.compile(r"(?P<prefix>.*?)(?P<word>confidences?|conf|certainty|probability|proba?|scores?)")


def header_words(name: str) -> list[str]:
    return [word.casefold() for word in re.split(r"[\W_]+|(?<=[a-z])(?=[A-Z])", name[:200]) if word]


def is_a_prediction(column: Column) -> bool:
    """Whether its name says that a model wrote it, as `predicted_label` does."""
    return not (PREDICTION_WORDS | _MODEL_WORDS).isdisjoint(header_words(column.name))


def named_scale(words: Sequence[str]) -> Scale | None:
    """Returns what a header's words say that its numbers are, if they say."""
    if "log" in words and PROBABILITIES in map(SCALE_WORDS.get, words):
        return LOG_PROBABILITIES
    if "soft" in words and words[-1] in ("label", "labels", "target", "targets"):
        return PROBABILITIES
    return next((SCALE_WORDS[word] for word in reversed(words) if word in SCALE_WORDS), None)


def announces_answers(words: Sequence[str]) -> bool:
    """Whether a header can only mean a number for each class, unlike `token_logprobs` or `votes`."""
    about_labels = name_set("label labels class soft target targets")
    known = {*SCALE_WORDS, *PREDICTION_WORDS, *_MODEL_WORDS, *about_labels, "log"}
    scale = named_scale(words)
    return (
        scale is not None
        and known.issuperset(words)
        and (scale is not VOTES or bool(about_labels & {*words}))
    )
