"""SetFit (Tunstall et al., 2022): MiniLM tuned on pairs of labelled rows, under a logistic regression."""

from experiments.commands import MINILM
from experiments.peers.contest import Contest, Made, in_int8

# Batches of 16 pairs. It would otherwise train on every pair of rows.
_STEPS = 1000


def setfit(contest: Contest) -> Made:
    """Its head learns from every row. It ships in int8 ONNX, as the other Transformers do."""
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments

    model = SetFitModel.from_pretrained(MINILM, labels=contest.labels)
    rows = Dataset.from_dict({"text": contest.train.texts, "label": contest.train.labels})
    settings = TrainingArguments(
        output_dir=str(contest.folder),
        max_steps=_STEPS,
        num_iterations=1,
        seed=contest.seed,
        save_strategy="no",
        report_to="none",
        show_progress_bar=False,
    )
    Trainer(model, settings, train_dataset=rows).train()
    model.save_pretrained(saved := contest.folder / "setfit")
    return in_int8(saved, contest)
