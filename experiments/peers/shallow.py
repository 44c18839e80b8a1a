"""The peers with no Transformer: TF-IDF under a linear model, fastText, and model2vec's static vectors."""

import itertools
import re
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_union
from sklearn.svm import LinearSVC

from distill.data.splits import hold_out
from experiments.commands import MINILM
from experiments.peers.contest import Contest, Made, Rows

_PENALTIES = (0.1, 0.3, 1.0)
# fastText's epochs, rates, and longest runs of characters. Its own autotuning is random and has no seed.
_FASTTEXT_GRID = (5, 25, 100), (0.1, 0.5), (0, 5)
_FASTTEXT_WIDTH, _FASTTEXT_BUCKETS, _FASTTEXT_KEPT = 32, 200_000, 30_000


def _split(rows: Rows) -> tuple[Rows, Rows]:
    """A random split of SST-2 would leak phrases, and a peer would then choose to overfit."""
    train, val = hold_out(rows.texts, rows.labels, 500, 0)
    return rows.take(train), rows.take(val)


def tfidf(contest: Contest) -> Made:
    """Over words and characters. Its bytes are its terms and their weights in float32."""
    features = make_union(
        TfidfVectorizer(sublinear_tf=True, token_pattern=r"\w+|\S", ngram_range=(1, 2)),
        TfidfVectorizer(sublinear_tf=True, analyzer="char_wb", ngram_range=(1, 5)),
    )
    train, val = _split(contest.train)
    everything = features.fit_transform(contest.train.texts)
    seen, unseen = features.transform(train.texts), features.transform(val.texts)

    def model(penalty: float) -> Any:
        return LinearSVC(C=penalty, random_state=contest.seed)

    best = max(_PENALTIES, key=lambda each: model(each).fit(seen, train.labels).score(unseen, val.labels))
    fitted = model(best).fit(everything, contest.train.labels)
    # scikit-learn would copy the matrix for every row.
    weights = np.ascontiguousarray(fitted.coef_.T, np.float32)

    def predict(texts: Sequence[str]) -> Sequence[int]:
        scores = features.transform(texts).astype(np.float32) @ weights + fitted.intercept_
        return fitted.classes_[scores.argmax(1) if scores.shape[1] > 1 else (scores[:, 0] > 0).astype(int)]

    terms = sum(len(term.encode()) + 5 for _, each in features.transformer_list for term in each.vocabulary_)
    return Made(predict, terms + weights.nbytes)


def fasttext(contest: Contest) -> Made:
    """With pairs of words, then pruned and product-quantised to about 1 MB. Its bytes are its `.ftz` file."""
    from fasttext import train_supervised

    file, saved = contest.folder / "rows.txt", contest.folder / "model.ftz"

    def words(text: str) -> str:
        # It splits only at spaces, so it is given what its guide's preprocessing gives.
        return " ".join(re.findall(r"\w+|\S", text.lower()))

    def fit(rows: Rows, epochs: int, rate: float, characters: int) -> Any:
        order = np.random.default_rng(contest.seed).permutation(len(rows.texts))
        lines = (f"__label__{rows.labels[row]} {words(rows.texts[row])}\n" for row in order)
        file.write_text("".join(lines), encoding="utf-8")
        sizes = {"dim": _FASTTEXT_WIDTH, "bucket": _FASTTEXT_BUCKETS, "wordNgrams": 2}
        sizes |= {"minn": min(3, characters), "maxn": characters}
        return train_supervised(str(file), epoch=epochs, lr=rate, thread=1, verbose=0, **sizes)

    def labels(model: Any, texts: Sequence[str]) -> list[int]:
        return [int(best.removeprefix("__label__")) for [best] in model.predict([*map(words, texts)])[0]]

    train, val = _split(contest.train)
    grid = itertools.product(*_FASTTEXT_GRID)
    best = max(grid, key=lambda each: val.accuracy(partial(labels, fit(train, *each))))
    model = fit(contest.train, *best)
    model.quantize(str(file), cutoff=_FASTTEXT_KEPT, retrain=True, qnorm=True, thread=1, verbose=0)
    model.save_model(str(saved))
    return Made(partial(labels, model), saved.stat().st_size)


def model2vec(contest: Contest) -> Made:
    """Its vectors are distilled from MiniLM. Its bytes are its tokenizer, int8 vectors and float32 head."""
    from model2vec.distill import distill
    from model2vec.train import StaticModelForClassification

    classifier = StaticModelForClassification.from_static_model(model=distill(MINILM, device="cpu"))
    train, val = _split(contest.train)
    classifier.fit(
        train.texts, train.labels, X_val=val.texts, y_val=val.labels, device="cpu", random_seed=contest.seed
    )
    pipeline = classifier.to_pipeline()
    head = 4 * sum(weight.numel() for weight in classifier.head.parameters())
    size = pipeline.model.embedding.size + len(pipeline.model.tokenizer.to_str().encode()) + head
    return Made(lambda texts: pipeline.predict(list(texts), use_multiprocessing=False), size)
