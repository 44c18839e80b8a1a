"""Active learning: chooses the training rows that a teacher is asked about, a round at a time."""

import warnings
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from compress.task import Input
from distill.data.rows import Rows, has_gold
from distill.host.progress import note
from distill.pipeline.assistant.probe import Probe
from distill.pipeline.assistant.questions import Questions
from distill.tasks.metrics import format_score

# The first round has this share of the calls. The others share the rest evenly, unless they would be tiny.
_FIRST_SHARE, _LATER_ROUNDS, _SMALLEST_ROUND = 0.22, 8, 10
# Answers that cost nothing are taken in these shares, to draw a curve.
_FREE_SHARES = (0.125, 0.25, 0.5, 1.0)
_MOST_CLUSTERS = 3000
_FOLDS, _COMPARED_ROWS = 4, 600


@dataclass(frozen=True)
class Point:
    """A point of the learning curve: the probe's validation `decisions` after so many `calls`."""

    calls: int
    decisions: np.ndarray
    score: float


@dataclass
class Rounds:
    """The training rows that the assistant has read, and what is known of their labels so far.

    `vectors` has a row for each of `pool`, and then for each validation row.
    """

    questions: Questions
    pool: Rows
    vectors: Tensor
    # The places in `pool` whose answers are used, in the order in which they were taken.
    taken: list[int] = field(default_factory=list)
    curve: list[Point] = field(default_factory=list)
    probe: Probe | None = None

    def __post_init__(self) -> None:
        places = {text: place for place, text in enumerate(self.pool.texts)}
        self._answered = [places[text] for text in self.questions.answered if text in places]
        self._random = np.random.default_rng(self.questions.data.seed)

    def sizes(self) -> list[int]:
        """Returns how many answers there will be after each round."""
        free = min(self.questions.free_answers, len(self._answered))
        total = min(free + self.questions.training_calls, len(self.pool) - int(self.pool.labelled.sum()))
        if total == free:
            return sorted({round(share * free) for share in _FREE_SHARES if share * free >= min(free, 50)})
        first = min(total, free + max(2 * _SMALLEST_ROUND, round(_FIRST_SHARE * (total - free))))
        later = min(_LATER_ROUNDS, max(1, (total - first) // _SMALLEST_ROUND))
        return sorted(set(np.linspace(first, total, later + 1).round().astype(int).tolist()))

    def take(self, size: int) -> bool:
        """Brings the answers up to `size`, from the stored ones first. Says whether there was time to."""
        self.taken += self._answered[len(self.taken) : size]
        if len(self.taken) < size:
            chosen = self._choose(size - len(self.taken)).tolist()
            asked = set(self.questions.ask(self._texts(chosen)))
            self.taken += [place for place in chosen if self.pool.texts[place] in asked]
        return len(self.taken) == size

    def fit(self) -> None:
        """Fits the probe to all that is known, and adds its score on the validation rows to the curve."""
        questions, targets = self.questions, self.targets()
        known = ~targets[:, 0].isnan()
        self.probe = Probe.fit(questions.task.spec, self.pool_vectors[known], targets[known])
        truth = questions.val.labels
        if has_gold(truth).any():
            decisions = questions.decisions(self.probe.probabilities(self.vectors[len(self.pool) :]).numpy())
            calls = questions.held_out_answers + len(self.taken)
            self.curve.append(Point(calls, decisions, questions.task.measure(decisions, truth)))
            score = format_score(questions.task.metric, self.curve[-1].score)
            note(f"With {calls:,} answers, {questions.curve_metric} on the validation rows is {score}.")

    @property
    def pool_vectors(self) -> Tensor:
        return self.vectors[: len(self.pool)]

    def targets(self) -> Tensor:
        """Returns each pool row's gold or else its answer, as probabilities; NaN where it has neither."""
        targets = self.questions.gold_probabilities(self.pool)
        targets[self.taken] = self.questions.probabilities(self._texts(self.taken))
        return torch.from_numpy(targets)

    def compared_rows(self) -> np.ndarray:
        """Returns some places in the pool whose labels are known, to compare encoders on."""
        return np.flatnonzero(~self.targets()[:, 0].isnan().numpy())[:_COMPARED_ROWS]

    def cross_validate(self, vectors: Tensor) -> float:
        """Scores a probe on these vectors for the `compared_rows`, each by the folds that do not have it."""
        questions, targets = self.questions, self.targets()[self.compared_rows()]
        folds, predicted = torch.arange(len(targets)) % _FOLDS, torch.empty_like(targets)
        for fold in range(_FOLDS):
            probe = Probe.fit(questions.task.spec, vectors[folds != fold], targets[folds != fold])
            predicted[folds == fold] = probe.probabilities(vectors[folds == fold])
        truth = questions.decisions(targets.numpy())
        return questions.task.measure(questions.decisions(predicted.numpy()), truth)

    def _choose(self, count: int) -> np.ndarray:
        """Returns the places of the next rows to ask about, the most useful first."""
        is_open = ~self.pool.labelled
        is_open[self.taken] = False
        if self.questions.settings.selection == "random":
            return self._random.permutation(np.flatnonzero(is_open))[:count]
        if self.probe is None:
            is_new = np.array([text in self.questions.new_texts for text in self.pool.texts])
            among = np.flatnonzero(is_new if (is_new & is_open).sum() >= count else np.ones_like(is_new))
            return among[self._spread(self.pool_vectors[among].numpy(), is_open[among], count)]
        margins = self.probe.margins(self.pool_vectors).numpy()
        return np.flatnonzero(is_open)[np.argsort(margins[is_open], kind="stable")[:count]]

    def _spread(self, vectors: np.ndarray, is_open: np.ndarray, count: int) -> np.ndarray:
        """Clusters the text, and returns the central rows of the largest clusters that have no label."""
        from sklearn.cluster import KMeans

        clusters = min(count + int((~is_open).sum()), _MOST_CLUSTERS, len(vectors))
        model = KMeans(clusters, init="random", n_init=1, max_iter=10, random_state=self.questions.data.seed)
        with warnings.catch_warnings():
            # Rows that the encoder cannot tell apart leave some clusters empty.
            warnings.simplefilter("ignore")
            members = model.fit_predict(vectors)
        distances = np.linalg.norm(vectors - model.cluster_centers_[members], axis=1)
        by_distance = np.argsort(distances, kind="stable")
        central = by_distance[np.unique(members[by_distance], return_index=True)[1]]
        central = central[~np.isin(members[central], members[~is_open])]
        central = central[np.argsort(-np.bincount(members)[members[central]], kind="stable")]
        others = self._random.permutation(np.setdiff1d(np.flatnonzero(is_open), central))
        return np.concatenate([central, others])[:count]

    def _texts(self, places: list[int]) -> list[Input]:
        return [self.pool.texts[place] for place in places]
