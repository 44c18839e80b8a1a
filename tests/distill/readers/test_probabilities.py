"""A teacher's answers in a file: each form that they take, and the tables that only seem to have some."""

import json
import math

import numpy as np
import pandas as pd
import pytest
from scipy import special

from compress.errors import DecoctError
from compress.runtime.classifier import Classifier, MultiLabelClassifier
from compress.task import TaskSpec
from distill.commands.predict import PredictionFilter, save_lines, save_table
from distill.readers.examples import Columns
from distill.readers.sources import open_for_prediction, read_examples
from tests import toys
from tests.distill.readers.files import fields, saved, table_text

TEXTS = [f"the kettle that I bought on day {n} still boils fast" for n in range(12)]
GOOD = [0.25, 0.75, 0.9, 0.4] * 3
SOFT = [{"good": p, "bad": round(1 - p, 2)} for p in GOOD]
LIKELIEST = [max(each, key=each.get) for each in SOFT]
TOP = [{label: each[label]} for label, each in zip(LIKELIEST, SOFT, strict=True)]


def table_of(texts=TEXTS, **columns):
    return [
        {"text": text} | {name: cells[n] for name, cells in columns.items()} for n, text in enumerate(texts)
    ]


def answers(source, **columns):
    """Each row's probabilities, of a source that must have no gold."""
    examples = read_examples(source, Columns(**columns)).examples
    assert not any(example.has_gold for example in examples)
    return [None if each.probabilities is None else dict(each.probabilities) for each in examples]


def close_to(expected):
    return [each and pytest.approx(each, abs=1e-5) for each in expected]


LISTS = {
    "list": lambda good, bad: [good, bad],
    "array": lambda good, bad: np.array([good, bad], np.float32),
    "JSON": lambda good, bad: json.dumps([good, bad]),
    "numpy's print": lambda good, bad: f"[{good} {bad}]",
    "numpy's scalars": lambda good, bad: f"[np.float32({good}), np.float32({bad})]",
    "tensor": lambda good, bad: f"tensor([{good}, {bad}], device='cuda:0')",
    "semicolons": lambda good, bad: f"{good};{bad}",
    "decimal commas": lambda good, bad: f"{good}; {bad}".replace(".", ","),
    "percent signs": lambda good, bad: f"{good:.0%} {bad:.0%}",
    "percentages": lambda good, bad: [round(100 * good), round(100 * bad)],
    "log-probabilities": lambda good, bad: [math.log(good), math.log(bad)],
}
NAMED = {
    "dict": lambda good, bad: {"good": good, "bad": bad},
    "dict's print": lambda good, bad: str({"good": good, "bad": bad}),
    "written": lambda good, bad: f"good:{good};bad:{bad}",
    "pairs": lambda good, bad: [("good", good), ("bad", bad)],
    "votes": lambda good, bad: {"good": round(20 * good), "bad": round(20 * bad)},
    "pipeline": lambda good, bad: [{"label": "good", "score": good}, {"label": "bad", "score": bad}],
    "batch of one": lambda good, bad: [[{"label": "good", "score": good}, {"label": "bad", "score": bad}]],
}


@pytest.mark.parametrize("key", ["label", "probs"])
@pytest.mark.parametrize("form", [*LISTS, *NAMED])
def test_a_cell_of_numbers_is_an_answer_and_no_gold(form, key):
    rows = table_of(**{key: [(LISTS | NAMED)[form](**each) for each in SOFT]})
    numbered = [dict(zip("01", each.values(), strict=True)) for each in SOFT]

    assert answers(rows, task="classification", labels=("good", "bad")) == close_to(SOFT)
    assert answers(rows) == close_to(SOFT if form in NAMED else numbered)
    assert not read_examples(rows).answers_are_multi_label
    assert answers(rows, ignore_labels=True) == [None] * 12


@pytest.mark.parametrize("suffix", ["csv", "tsv", "jsonl", "parquet", "xlsx", "frame", "pairs"])
def test_every_format_holds_answers_and_blanks(tmp_path, suffix):
    expected = [*SOFT[:-1], None]
    frame, path = pd.DataFrame(table_of(answer=expected)), tmp_path / f"answers.{suffix}"
    if suffix in ("csv", "tsv"):
        frame.to_csv(path, sep="," if suffix == "csv" else "\t")
    elif suffix == "jsonl":
        frame.to_json(path, orient="records", lines=True)
    elif suffix == "parquet":
        frame.to_parquet(path)
    elif suffix == "xlsx":
        frame.to_excel(path)
    source = {"frame": frame, "pairs": list(zip(TEXTS, expected, strict=True))}.get(suffix, path)

    assert answers(source) == expected


@pytest.mark.parametrize("header", ["{}", "p_{}", "prob_{}", "P({})", "teacher_score_{}", "{} probability"])
@pytest.mark.parametrize(
    "cell", [str, "{:.0%}".format, lambda p: str(p).replace(".", ","), lambda p: 100 * p]
)
def test_a_column_for_each_class(tmp_path, header, cell):
    rows = [(n, text, *map(cell, SOFT[n].values())) for n, text in enumerate(TEXTS)]
    names = ("id", "text", header.format("good"), header.format("bad"))
    path = saved(
        tmp_path, "answers.csv", table_text([names, *rows, (12, "a last row", "", "")], delimiter=";")
    )

    assert answers(path) == close_to([*SOFT, None])


def test_classes_may_be_numbered_or_named_like_facts(tmp_path):
    rows = [(text, p, 0, round(1 - p, 2)) for text, p in zip(TEXTS, GOOD, strict=True)]
    for names in (["0", "1", "2"], ["email", "date", "other"]):
        path = saved(tmp_path, "answers.csv", table_text([("text", *names), *rows]))
        assert answers(path) == [dict(zip(names, row[1:], strict=True)) for row in rows]


def test_written_probabilities_are_no_second_text(tmp_path):
    rows = [(text, str(list(each.values()))) for text, each in zip(TEXTS, SOFT, strict=True)]
    path = saved(tmp_path, "answers.tsv", table_text(rows, delimiter="\t"))

    assert fields(path, "input") == TEXTS
    assert answers(path, labels=("good", "bad")) == SOFT


def test_logits_are_converted_where_the_header_says_that_they_are():
    logits = np.random.default_rng(0).normal(size=(12, 3))

    def read(rows, **columns):
        return np.array([list(each.values()) for each in answers(rows, **columns)])

    assert read(table_of(logits=logits)) == pytest.approx(special.softmax(logits, axis=1))
    assert read(table_of(logits=logits), task="multi-label") == pytest.approx(special.expit(logits))
    columns = table_of(logit_a=logits[:, 0], logit_b=logits[:, 1], logit_c=logits[:, 2])
    assert read(columns) == pytest.approx(special.softmax(logits, axis=1))
    with pytest.raises(DecoctError, match=r"'label' holds a number for each class.*`logits`"):
        read_examples(table_of(label=logits))
    assert answers(table_of(embedding=logits)) == [None] * 12


def test_uneven_counts_are_votes_only_where_the_header_says_so():
    counts = [{"good": n % 3 + 1, "bad": 1} for n in range(12)]

    assert answers(table_of(label_votes=counts))[2] == {"good": 0.75, "bad": 0.25}
    assert answers(table_of(votes=counts)) == [None] * 12
    for rows, task in ((table_of(label=counts), None), (table_of(label_votes=counts), "multi-label")):
        with pytest.raises(DecoctError, match="not probabilities"):
            read_examples(rows, Columns(task=task))


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ([0.2, 0.3, 0.5], "a list of 3 numbers, where 2 are needed"),
        ([0.2, 8], "8 is out of range"),
        ([0.9, 0.8], "the probabilities sum to 1.7"),
        ("timed out", "'timed out' is not a number for each label"),
    ],
)
def test_a_faulty_answer_is_reported_at_its_line(cell, message):
    with pytest.raises(DecoctError, match=f"line 12: {message}"):
        read_examples(table_of(probs=[[0.3, 0.7]] * 11 + [cell]))


def test_a_list_must_have_a_number_for_each_known_label():
    with pytest.raises(DecoctError, match=r"line 1: a list of 2 numbers, where 3 are needed.*a, b, c"):
        read_examples(table_of(probs=[[0.3, 0.7]] * 12), Columns(labels=("a", "b", "c")))


@pytest.mark.parametrize(
    ("cells", "multi_label"),
    [
        ([{"a": 0.3, "b": 0.3, "c": 0.3}, {"a": 0.4, "b": 0.4, "c": 0.3}], False),
        ([{"a": 0.6, "b": 0.2}, {"c": 0.5, "a": 0.1}], False),
        ([{"a": 1.0}, {"b": 1.0}], False),
        ([{"a": 0.9, "b": 0.8}, {"b": 0.6}], True),
        ([{"a": 0.1, "b": 0.2}, {"a": 0.6, "b": 0.1}], True),
        ([{"a": 1.0}, {}], True),
    ],
)
def test_the_sums_tell_multi_label_answers_from_rounded_or_partial_ones(cells, multi_label):
    rows = table_of(probabilities=cells * 6)

    assert read_examples(rows).answers_are_multi_label == multi_label
    assert answers(rows) == answers(rows, task="multi-label") == cells * 6


@pytest.mark.parametrize(
    ("label", "confidence"),
    [
        ("label", "confidence"),
        ("label", "score"),
        ("sentiment", "sentiment_confidence"),
        ("prediction", "probability"),
        ("verdict", "Confidence"),
    ],
)
def test_a_label_with_its_confidence_is_an_answer_unless_it_is_named(label, confidence):
    rows = table_of(**{label: LIKELIEST, confidence: [max(each.values()) for each in SOFT]})
    plain = read_examples(table_of(label=LIKELIEST))

    assert answers(rows) == TOP
    assert read_examples(rows, Columns(label=label)).digest == plain.digest != read_examples(rows).digest


def test_confidences_may_be_percentages_or_missing():
    rows = table_of(TEXTS[:4], label=["good", "bad", "", "N/A"], confidence=[85, None, None, None])

    assert answers(rows) == [{"good": 0.85}, {"bad": 1}, None, None]


def test_the_probability_of_the_positive_class_is_not_the_confidence_of_the_negative():
    assert answers(table_of(label=LIKELIEST, probability=GOOD)) == close_to(TOP)


@pytest.mark.parametrize(
    "other",
    [
        {"score": [1, 5, 4, 2] * 3},
        {"score": [81, 95.5, 90, 84] * 3},
        {"score": GOOD},
        {"score": [0.1, 0.2, 0.9, 0.7] * 3},
        {"confidence": [1, 5, 4, 2] * 3},
        {"confidence": ["high", "low"] * 6},
        {"score_food": [1, 5, 4] * 4, "score_service": [2, 2, 5] * 4},
        {"neg": GOOD, "pos": [1 - p for p in GOOD]},
        {"logprobs": [[-0.5, 3.0]] * 12},
    ],
)
def test_other_numbers_beside_a_label_leave_it_gold(other):
    assert fields(table_of(label=LIKELIEST, **other), "label probabilities") == [(x, None) for x in LIKELIEST]


@pytest.mark.parametrize("label", [None, [0, 1, 1] * 4])
@pytest.mark.parametrize(
    "other",
    [
        {"token_logprobs": [[-0.1] * (2 + n % 4) for n in range(12)]},
        {"ocr_confidences": [[0.9] * (2 + n % 4) for n in range(12)]},
        {"soft_skills": [[3, 17], [20, 41]] * 6},
        {"p_price": [12, 80.5] * 6, "p_weight": [30, 4] * 6},
        {"discount_pct": [12.5, 20] * 6, "tax_pct": [7.5, 19] * 6},
        {"quality": GOOD, "readability": GOOD[::-1]},
    ],
)
def test_other_numbers_are_no_answers(other, label):
    rows = table_of(**other, **({"label": label} if label else {}))

    assert fields(rows, "probabilities") == [None] * 12
    assert not label or fields(rows, "label") == list(map(str, label))


@pytest.mark.parametrize(
    "other",
    [
        {"neg": GOOD, "pos": [1 - p for p in GOOD]},
        {"p_value": GOOD, "p_adjusted": GOOD},
        {"probs": [[0.2, 0.3, 0.5]] * 12},
    ],
)
def test_numbered_gold_takes_no_answers_that_are_about_other_labels(other):
    rows = table_of(label=[0, 1] * 6, **other)

    assert fields(rows, "label probabilities", labels=("no", "yes")) == [("0", None), ("1", None)] * 6


def test_ticks_beside_multi_label_answers_are_gold():
    rows = table_of(late=["yes", "no"] * 6, rude=["no"] * 12, p_late=GOOD, p_rude=GOOD)

    assert fields(rows, "labels probabilities")[0] == (("late",), (("late", 0.25), ("rude", 0.25)))


def test_a_zero_shot_pipelines_labels_and_scores_are_one_label_a_row():
    rows = table_of(labels=[list(each) for each in SOFT], scores=[list(each.values()) for each in SOFT])

    assert answers(rows) == SOFT
    assert not read_examples(rows).answers_are_multi_label


def test_tasks_without_classes_have_no_answers():
    scored = table_of(label=LIKELIEST, score=[0.9, 0.6] * 6)

    assert fields(table_of(score=GOOD), "label", task="regression", answers=True) == list(map(str, GOOD))
    assert fields(scored, "probabilities", task="regression") == [None] * 12
    with pytest.raises(DecoctError, match="holds a number for each class"):
        read_examples(table_of(label=SOFT), Columns(task="regression"))


@pytest.mark.parametrize("name", ["label", "sentiment", "true_class"])
def test_gold_beside_answers_is_gold(name):
    gold = ["good", "bad", None] * 4
    rows = table_of(**{name: gold}, prediction=LIKELIEST, probs=SOFT, category=["tea", "home"] * 6)

    assert fields(rows, "label probabilities") == [
        (x, tuple(p.items())) for x, p in zip(gold, SOFT, strict=True)
    ]


def test_a_label_that_is_always_the_likeliest_is_the_teachers_own():
    texts = [f"{text} {end}" for end in "abc" for text in TEXTS]

    assert answers(table_of(texts, label=LIKELIEST * 3, probs=SOFT * 3)) == SOFT * 3
    assert fields(table_of(texts, gold_label=LIKELIEST * 3, probs=SOFT * 3), "label") == LIKELIEST * 3


def test_the_plain_labels_of_a_teachers_file_are_certain_answers(tmp_path):
    assert answers(table_of(label=LIKELIEST), answers=True) == [{label: 1} for label in LIKELIEST]
    assert answers(table_of(labels=[["a", "b"], []] * 6), answers=True) == [{"a": 1, "b": 1}, {}] * 6
    scored = table_of(mine=LIKELIEST, confidence=[max(each.values()) for each in SOFT])
    assert answers(scored, answers=True, label="mine") == TOP
    for source in (table_of(), table_of(label=GOOD), saved(tmp_path, "texts.txt", "\n".join(TEXTS))):
        with pytest.raises(DecoctError, match="has no answers"):
            read_examples(source, Columns(answers=True))


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
@pytest.mark.parametrize("is_teacher", [False, True])
@pytest.mark.parametrize(
    ("given", "multi_label"),
    [
        ([*SOFT[:3], None], False),
        ([*TOP[:3], None], False),
        ([{"a": 1.0, "b": 1.0}, {}, {"a": 1.0}, None], True),
    ],
)
def test_the_table_of_stored_answers_reads_back(tmp_path, suffix, is_teacher, given, multi_label):
    texts = ["@shop where is it", "-5 for this", "fine", "no words"]
    rows = [
        {"text": text, "text_pair": TEXTS[n], "probabilities": each, "answer": "; ".join(each or ())}
        | {
            "problem": "refused" if each is None else None,
            "teacher": "openai:x",
            "time": "2026-01-01T00:00:00",
        }
        for n, (text, each) in enumerate(zip(texts, given, strict=True))
    ]
    path = tmp_path / f"answers.{suffix}"
    if suffix == "csv":
        save_table(path, [list(rows[0]), *(list(row.values()) for row in rows)])
    else:
        save_lines(path, [rows])

    assert answers(path, answers=is_teacher) == given
    assert fields(path, "input") == list(zip(texts, TEXTS, strict=False))
    assert read_examples(path).answers_are_multi_label == multi_label


def test_a_table_of_refusals_has_neither_answers_nor_gold():
    rows = table_of(probabilities=[None] * 12, problem=["refused", "malformed"] * 6)

    assert answers(rows) == [None] * 12


def predictor(kind, task, logits):
    return kind(
        toys.tokenizer(), lambda ids, *_: np.array([logits] * len(ids)), ["a", "b", "c"], TaskSpec(task)
    )


@pytest.mark.parametrize(("suffix", "semicolons"), [("csv", False), ("csv", True), ("xlsx", False)])
@pytest.mark.parametrize("gold", [None, ["a", "b"] * 6])
def test_the_tables_that_predict_writes(tmp_path, suffix, semicolons, gold):
    rows = table_of(label=gold) if gold else table_of()
    logits = [0.5, 2.0, -1.0]
    shares, own = special.softmax(logits), special.expit(logits)
    single = predictor(Classifier, "classification", logits)
    cases = [
        (PredictionFilter(single), {"b": shares[1]}),
        (PredictionFilter(single, top_k=2), {"b": shares[1], "a": shares[0]}),
        (
            PredictionFilter(predictor(MultiLabelClassifier, "multi-label", logits)),
            {"b": own[1], "a": own[0]},
        ),
    ]
    for model, expected in cases[: 2 if gold else 3]:
        path = tmp_path / f"out.{suffix}"
        save_table(
            path, model.joined_rows([open_for_prediction(rows, Columns(ignore_labels=True))]), semicolons
        )
        table = read_examples(path)

        assert [dict(each.probabilities) for each in table.examples] == close_to([expected] * 12)
        assert [each.label for each in table.examples] == (gold or [None] * 12)
        assert table.answers_are_multi_label == (model.predictor is not single)


def test_the_lines_that_predict_writes_need_their_texts():
    logits = [0.5, 2.0, -1.0]
    ranked = list(PredictionFilter(predictor(Classifier, "classification", logits), top_k=3).stream(TEXTS))
    several = predictor(MultiLabelClassifier, "multi-label", [3.0, -3, -3]).predict(TEXTS)

    several[0] |= {"labels": [], "scores": []}
    ranked[0] |= {"label": None}

    def with_texts(lines):
        return [{"text": text} | line for text, line in zip(TEXTS, lines, strict=True)]

    assert answers(with_texts(ranked)) == close_to(
        [dict(zip("abc", special.softmax(logits), strict=True))] * 12
    )
    assert answers(with_texts(several)) == close_to([{}] + [{"a": special.expit(3)}] * 11)
    assert read_examples(with_texts(several)).answers_are_multi_label
    with pytest.raises(DecoctError, match="predictions without their texts"):
        read_examples(ranked)


def test_the_description_says_that_answers_are_not_gold():
    assert read_examples(table_of(probs=[*SOFT[:-1], None])).describe().split("\n")[1:] == [
        "text column: text; answers in: probs",
        "a teacher's answers, not gold: good (6), bad (5); 1 unanswered",
    ]
    assert (
        read_examples(TEXTS).describe()
        == read_examples(TEXTS).describe(expects_labels=False) + "\nlabels: none"
    )


def test_the_digest_follows_the_probabilities():
    cells = (SOFT, TOP, SOFT[::-1], [None] * 12)

    assert len({read_examples(table_of(probs=each)).digest for each in cells}) == 4
    assert read_examples(table_of(probs=[None] * 12)).digest == read_examples(TEXTS).digest
