"""A file for each task in the toy language, easy enough for a tiny model to learn in seconds."""

import csv
import json
import random
from pathlib import Path

from tests import toys


def clause(rng, adjectives):
    return [
        "the",
        rng.choice(toys.NOUNS),
        "is",
        *rng.sample(toys.FILLERS, rng.randint(0, 2)),
        rng.choice(adjectives),
    ]


def _two(rng):
    """Two texts, and whether each is kind. Only segments or order tell which is which."""
    kind = [rng.random() < 0.5 for _ in range(2)]
    return *(" ".join(clause(rng, toys.GOOD if each else toys.BAD)) for each in kind), *kind


def _table(path, header, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])


def pairs(path, rng, count):
    rows = [(a, b, "kind" if second else "unkind") for a, b, _, second in (_two(rng) for _ in range(count))]
    _table(path, ("premise", "hypothesis", "label"), sorted(rows, key=lambda row: row[2]))


def scores(path, rng, count):
    """Far from 0 and 1, as prices are."""
    rows = [
        (a, b, 500.5 + 300 * second + 100 * first)
        for a, b, first, second in (_two(rng) for _ in range(count))
    ]
    _table(path, ("sentence1", "sentence2", "score"), rows)


def similarities(path, rng, count):
    rows = [(a, b, len({*a.split()} & {*b.split()})) for a, b, _, _ in (_two(rng) for _ in range(count))]
    _table(path, ("sentence1", "sentence2", "score"), rows)


def several_labels(path, rng, count):
    names = {"praise": toys.GOOD, "blame": toys.BAD, "art": toys.NOUNS[:4]}
    with path.open("w") as file:
        for _ in range(count):
            words = [*clause(rng, toys.GOOD + toys.BAD), "and", *clause(rng, toys.GOOD + toys.BAD)]
            labels = [name for name, telling in names.items() if {*telling} & {*words}]
            print(json.dumps({"text": " ".join(words), "labels": labels}), file=file)


def tags(path, rng, count):
    """In BIOES. A noun can be a word that the tokenizer splits."""
    with path.open("w") as file:
        for _ in range(count):
            for _ in range(rng.randint(2, 3)):
                the, noun, verb, *opinion = clause(rng, toys.GOOD + toys.BAD)
                prefixes = "S" if len(opinion) == 1 else "B" + "I" * (len(opinion) - 2) + "E"
                file.write(f"{the} O\n{noun}{rng.choice(['', 's'])} S-thing\n{verb} O\n")
                file.writelines(f"{word} {p}-opinion\n" for word, p in zip(opinion, prefixes, strict=True))
            file.write("\n")


def questions(path, rng, count):
    """The answer is the one unkind word, if there is one. Some passages take several windows."""
    paragraphs = []
    for number in range(count):
        clauses, answers = [clause(rng, toys.GOOD) for _ in range(rng.choice([2, 3, 3, 4, 16]))], []
        if rng.random() < 0.8:
            rng.choice(clauses)[-1] = (word := rng.choice(toys.BAD))
            answers = [{"text": word}]
        context = " . ".join(map(" ".join, clauses))
        answers = [answer | {"answer_start": context.index(answer["text"])} for answer in answers]
        asked = {"id": str(number), "question": "so ?", "answers": answers, "is_impossible": not answers}
        paragraphs.append({"context": context, "qas": [asked]})
    path.write_text(json.dumps({"data": [{"title": "toys", "paragraphs": paragraphs}]}))


# Each case's task, writer and suffix.
CASES = {
    "pairs": ("classification", pairs, ".csv"),
    "several-labels": ("multi-label", several_labels, ".jsonl"),
    "scores": ("regression", scores, ".csv"),
    "tags": ("tagging", tags, ".conll"),
    "questions": ("question-answering", questions, ".json"),
    "vectors": ("embedding", similarities, ".csv"),
}


def write(case, folder, rows=(500, 80)):
    _, writer, suffix = CASES[case]
    paths = [folder / f"{name}{suffix}" for name in ("train", "test")]
    for seed, (path, count) in enumerate(zip(paths, rows, strict=True)):
        writer(path, random.Random(seed), count)
    return paths


def base(folder, embeds=False, **changes):
    model = toys.transformers_model(head="AutoModel", hidden_dropout_prob=0.0, **changes)
    toys.save_pretrained(model, folder)
    if embeds:
        kinds = {"": "Transformer", "1_Pooling": "Pooling", "2_Normalize": "Normalize"}
        modules = [
            {"path": path, "type": f"sentence_transformers.models.{kind}"} for path, kind in kinds.items()
        ]
        Path(folder, "modules.json").write_text(json.dumps(modules))
        Path(folder, "1_Pooling").mkdir()
        Path(folder, "1_Pooling", "config.json").write_text('{"pooling_mode_mean_tokens": true}')
    return str(folder)


# Those of each task's answer.
KEYS = {
    "classification": {"label", "score", "familiarity", "trusted"},
    "multi-label": {"label", "score", "labels", "scores", "familiarity", "trusted"},
    "regression": {"score"},
    "tagging": {"entities"},
    "question-answering": {"answer", "start", "end", "score"},
    "embedding": {"score"},
}
