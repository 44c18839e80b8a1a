"""SetFit (Tunstall et al., 2022): MiniLM tuned on pairs of labelled rows, under a logistic regression."""

import numpy as np

from experiments.commands import MINILM
from experiments.peers.contest import Contest, Made, as_teacher_in_int8

# Batches of 16 pairs. It would otherwise train on every pair of rows.
_STEPS = 250
# It lists all pairs before it samples any, which for SST-2's rows would take 70 GB.
_PAIRED_ROWS = 10_000


def setfit(contest: Contest) -> Made:
    """Its head learns from every row. It ships in int8 ONNX, as the other Transformers do."""
    from setfit import SetFitModel, Trainer, TrainingArguments

    model = SetFitModel.from_pretrained(MINILM, labels=contest.labels)
    texts, labels = list(contest.train.texts), list(map(int, contest.train.labels))
    settings = TrainingArguments(
        output_dir=str(contest.folder),
        max_steps=_STEPS,
        num_iterations=1,
        seed=contest.seed,
        save_strategy="no",
        report_to="none",
        show_progress_bar=False,
    )
    trainer = Trainer(model, settings)
    sample = np.random.default_rng(contest.seed).permutation(len(texts))[:_PAIRED_ROWS]
    trainer.train_embeddings([texts[row] for row in sample], [labels[row] for row in sample])
    trainer.train_classifier(texts, labels)
    model.save_pretrained(folder := str(contest.folder / "setfit"))
    return as_teacher_in_int8(folder)
