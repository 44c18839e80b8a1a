"""What Prodigy, Label Studio, doccano, spaCy and fastText write."""

import json

import pandas as pd
import pytest

import decoct
from compress.errors import DecoctError
from distill.readers.examples import Columns
from distill.readers.sources import open_for_prediction
from tests.distill.readers.files import fields, pairs, table_text

GOOD, BAD, LATE, ODD = "It boils fast", "The lid broke off", "It came a week late", "Is there a blue one"
TRIP = "🙂 Ann Lee flew to New-York."
TRIP_TAGS = (
    "🙂 Ann Lee flew to New - York .",
    ("O", "B-PER", "I-PER", "O", "O", "B-LOC", "I-LOC", "I-LOC", "O"),
)


@pytest.fixture
def lines(save):
    return lambda *records: save("".join(f"{json.dumps(each)}\n" for each in records), "data.jsonl")


def test_only_what_prodigy_accepted_is_gold_and_the_rest_is_counted(lines):
    answers = {GOOD: "accept", BAD: "reject", ODD: "ignore", LATE: "reject"}
    path = lines(*({"text": text, "label": "PRAISE", "answer": answer} for text, answer in answers.items()))

    table = decoct.data(path)

    assert pairs(path) == [(GOOD, "PRAISE")] and table.left_out == {"rejected": [2, 4], "ignored": [3]}
    assert "2 (rejected)" in table.describe()
    assert pairs(path, label="answer") == [(GOOD, "accept"), (BAD, "reject"), (LATE, "reject")]
    assert fields(path, "text", ignore_labels=True) == list(answers)
    sheet = open_for_prediction(path, Columns(ignore_labels=True))
    assert sheet.names == ["text", "label", "answer"] and next(sheet.rows) == (
        [GOOD, "PRAISE", "accept"],
        GOOD,
    )


def choice(text, *accept, answer="accept", task=None):
    options = [{"id": 1, "text": "praise"}, {"id": 0, "text": "fault"}, {"id": "delay", "text": "Too late"}]
    return {"text": text, "options": options, "accept": accept, "answer": answer, "_input_hash": task}


def test_prodigy_choices(lines):
    single = [choice(GOOD, 1), choice(ODD), choice(LATE, "delay"), choice(BAD, 1, answer="ignore")]
    assert pairs(lines(*single)) == [(GOOD, "praise"), (ODD, None), (LATE, "delay")]
    assert fields(lines(choice(LATE, 0, "delay"), choice(ODD)), "labels") == [("fault", "delay"), ()]
    with pytest.raises(DecoctError, match=r"every row is left out: ignored \(1\)"):
        pairs(lines(single[-1]))


def test_prodigy_annotators_are_merged_by_majority(lines):
    votes = [(GOOD, 0), (GOOD, 1), (BAD, 0), (GOOD, 1), (BAD, 1), (LATE, 0)]
    rows = [choice(text, option, task=len(text)) for text, option in votes]
    path = lines(*rows, choice(LATE, 0, answer="reject", task=len(LATE)))
    assert pairs(path) == [(GOOD, "praise")]
    assert decoct.data(path).left_out == {
        "another annotation of the same text": [2, 4],
        "the annotations disagree": [3, 5, 6],
        "rejected": [7],
    }


def test_prodigy_spans(lines):
    spans = [{"start": 2, "end": 9, "label": "PER"}, {"start": 18, "end": 26, "label": "LOC"}]
    task = {"text": TRIP, "tokens": [{"text": "🙂"}], "answer": "accept", "_view_id": "ner_manual"}
    path = lines(
        task | {"spans": spans}, task | {"text": "No one"}, task | {"spans": spans[:1], "_view_id": "ner"}
    )
    assert fields(path, "text tags") == [TRIP_TAGS, ("No one", ("O", "O"))]
    assert decoct.data(path).left_out == {"a yes or no about one span": [3]}
    assert next(open_for_prediction(path, Columns(task="tagging", ignore_labels=True)).texts) == TRIP


def test_a_table_with_a_column_of_answers_is_not_prodigy_s(lines):
    assert pairs(lines(*[{"text": GOOD, "label": "a", "answer": "Thank you"}] * 2)) == [(GOOD, "a")] * 2


def result(name, **value):
    return {"from_name": name, "to_name": "text", "type": list(value)[-1], "value": value}


def chose(*labels, **more):
    return {"result": [result("mood", choices=labels)], "was_cancelled": False, **more}


def task(text, *annotations, **more):
    return {"id": len(text), "data": {"body": text, "shop": "A"}, "annotations": annotations, **more}


def test_label_studio_tasks(save):
    tasks = [
        task(GOOD, chose("sad"), chose("glad"), chose("glad"), chose("sad", was_cancelled=True)),
        task(BAD, chose("glad"), chose("glad"), chose("sad", ground_truth=True)),
        task(ODD, predictions=[chose("glad")], drafts=[chose("sad")]),
        task(LATE, chose("glad"), chose("sad")),
        task("Skipped", chose("glad", was_cancelled=True)),
    ]
    path = save("[\n" + ",\n".join(map(json.dumps, tasks)) + "]", "tasks.json")
    assert pairs(path) == pairs(tasks) == [(GOOD, "glad"), (BAD, "sad"), (ODD, None)]
    assert decoct.data(path).left_out == {"the annotations disagree": [5], "cancelled": [6]}
    assert fields(path, "group", group="shop") == ["A"] * 3
    assert pairs(save(json.dumps(tasks[0]), "one.json")) == [(GOOD, "glad")]


def test_label_studio_asks_which_of_two_controls_is_the_label():
    note = result("notes", text=["I was not sure about this one at all"])
    controls = [result("mood", choices=["glad"]), note, result("stars", rating=4)]
    assert pairs([task(GOOD, {"result": controls[:2]})]) == [(GOOD, "glad")]
    with pytest.raises(DecoctError, match=r"any of 'mood', 'stars'\. Name it with --label-column"):
        pairs([task(GOOD, {"result": controls})])
    assert pairs([task(GOOD, {"result": controls})], label="Stars") == [(GOOD, "4")]
    with pytest.raises(DecoctError, match=r"no column 'moods'\. Its annotations are under 'mood'"):
        pairs([task(GOOD, {"result": controls})], label="moods")


def test_a_label_studio_control_named_as_its_text_is():
    german = "Er kocht sehr schnell"
    full = {"data": {"text": GOOD}, "annotations": [{"result": [result("text", text=[german])]}]}
    flat = {"_data_text": GOOD, "text": german, "id": 1, "annotator": 1, "annotation_id": 1}
    assert fields([full], "text targets") == fields([flat], "text targets") == [(GOOD, (german,))]


def test_label_studio_spans_that_a_browser_counted():
    spans = [
        result("label", start=3, end=10, text="Ann Lee", labels=["PER"]),
        result("label", start=19, end=27, text="New-York", labels=["LOC"]),
        {"type": "relation", "from_id": "a", "to_id": "b"},
    ]
    assert fields([task(TRIP, {"result": spans})], "text tags", task="tagging") == [TRIP_TAGS]
    asked = {"data": {"question": "Who flew?", "text": TRIP}, "annotations": [{"result": spans[:1]}]}
    found = fields([asked], "text pair answers", task="question-answering")
    assert found == [("Who flew?", TRIP, (("Ann Lee", 2),))]


@pytest.mark.parametrize("form", ["json", "csv"])
def test_label_studio_flat_exports(save, form):
    def exported(*rows):
        records = [
            {
                "text": text,
                "id": len(text),
                "mood": mood,
                "annotator": at % 2,
                "annotation_id": mood and at + 1,
            }
            for at, (text, mood) in enumerate(rows)
        ]
        if form == "json":
            return save(json.dumps(records), "min.json")
        cells = [[json.dumps(v) if isinstance(v, dict | list) else v for v in r.values()] for r in records]
        return save(table_text([list(records[0]), *cells]))

    rows = [(GOOD, "glad"), (GOOD, "Glad"), (BAD, "glad"), (BAD, "sad"), (LATE, "sad"), ("Blue?", None)]
    assert pairs(exported(*rows)) == [(GOOD, "glad"), (LATE, "sad"), ("Blue?", None)]
    several = exported((GOOD, "glad"), (LATE, {"choices": ["sad", "cross"]}))
    assert fields(several, "labels") == [("glad",), ("sad", "cross")]
    spans = [{"start": 2, "end": 9, "labels": ["PER"]}, {"start": 18, "end": 26, "labels": ["LOC"]}]
    assert fields(exported((TRIP, spans)), "text tags") == [TRIP_TAGS]


@pytest.mark.parametrize("key", ["text", "data"])
def test_doccano_classes_and_texts(lines, key):
    def exported(*rows):
        return lines(*({"id": 1, key: text, "label": labels, "Comments": []} for text, labels in rows))

    path = exported((GOOD, ["praise"]), (ODD, []), (BAD, ["fault"]))
    assert pairs(path) == [(GOOD, "praise"), (ODD, None), (BAD, "fault")]
    assert fields(path, "labels", task="multi-label") == [("praise",), (), ("fault",)]
    assert fields(exported((LATE, ["delay", "fault"]), (ODD, [])), "labels") == [("delay", "fault"), ()]
    path = exported((GOOD, ["Er kocht sehr schnell", "Das geht schnell"]), (BAD, ["Der Deckel brach ab"]))
    for known in (None, "translation"):
        targets = [("Er kocht sehr schnell", "Das geht schnell"), ("Der Deckel brach ab",)]
        assert fields(path, "targets", task=known) == targets


def test_doccano_joins_labels_in_csv(save):
    rows = [("id", "text", "label"), (1, GOOD, "C#"), (2, BAD, "C##Java"), (3, LATE, "Java")]
    assert fields(save(table_text(rows)), "labels") == [("C#",), ("C#", "Java"), ("Java",)]
    assert pairs(save(table_text([*rows[:2], rows[3]]))) == [(GOOD, "C#"), (LATE, "Java")]


SPANS = [[2, 9, "PER"], [18, 26, "LOC"]]


@pytest.mark.parametrize(
    "record",
    [
        {"id": 1, "text": TRIP, "label": SPANS, "Comments": []},
        {"text": TRIP, "entities": [{"start_offset": a, "end_offset": b, "label": c} for a, b, c in SPANS]},
        {"text": TRIP, "ents": [{"start": a, "end": b, "label": c} for a, b, c in SPANS], "cats": {}},
        [TRIP, {"entities": SPANS}],
    ],
)
def test_spans_of_characters_become_tags(lines, record):
    assert fields(lines(record, record), "text tags") == fields([record] * 2, "text tags") == [TRIP_TAGS] * 2


def test_spans_that_cannot_be_tags(lines):
    rows = [
        {"text": " unhappy", "label": [[3, 8, "MOOD"]]},
        {"text": TRIP, "label": [[2, 9, "A"], [6, 9, "B"]]},
    ]
    assert fields(lines(*rows), "text tags") == [("un happy", ("O", "B-MOOD"))]
    assert decoct.data(lines(*rows)).left_out == {"its spans overlap": [2]}
    with pytest.raises(DecoctError, match="line 2: a span runs from 2 to 9, in a text of 3"):
        decoct.data(lines(rows[0], {"text": "Ann", "label": SPANS[:1]}))


def test_spacy_cats(lines):
    def cats(*rows):
        return [{"text": GOOD, "cats": dict(zip(("UP", "DOWN"), row, strict=False))} for row in rows]

    assert fields(lines(*cats((1.0, 0.0), (False, True), ())), "label") == ["UP", "DOWN", None]
    assert fields(pd.DataFrame(cats((1, 1), (0, 0))), "labels") == [("UP", "DOWN"), ()]
    assert fields([(row["text"], {"cats": row["cats"]}) for row in cats([1], [0])], "label") == [
        "UP",
        "not UP",
    ]
    assert fields(lines(*cats((0.7, 0.3))), "label probabilities") == [(None, (("UP", 0.7), ("DOWN", 0.3)))]
    with pytest.raises(DecoctError, match=r"line 1: `cats` gives 'UP' the value 0\.7"):
        pairs([(GOOD, {"cats": {"UP": 0.7, "DOWN": 0.3}})])
    assert pairs(lines(*cats((0.7, 0.3))), ignore_labels=True) == [(GOOD, None)]


def test_a_row_in_another_form_is_named(lines):
    with pytest.raises(
        DecoctError, match=r"line 2: this row is not in the form of the others \(Label Studio"
    ):
        pairs(lines(task(GOOD, chose("glad")), task(BAD, "sad")))


@pytest.mark.parametrize(
    "line", ["__label__{1} {0}", "{0} __label__{1}", "__label__{1} , {0}", "__label__{1}\t{0}"]
)
@pytest.mark.parametrize("name", ["reviews.train", "reviews.txt"])
def test_fasttext(save, line, name):
    rows = [(GOOD, "up"), ("Well, it broke", "down")]
    assert pairs(save("\n".join([*(line.format(*row) for row in rows), ODD]), name)) == [*rows, (ODD, None)]


def test_fasttext_with_several_labels(save):
    path = save(f"__label__delay __label__fault {LATE}\n__label__praise {GOOD} __comment__sure?\n", "a.txt")
    assert fields(path, "text labels") == [(LATE, ("delay", "fault")), (GOOD, ("praise",))]


@pytest.mark.parametrize(
    ("form", "labels"),
    [
        ("{}", ("NUM:date", "LOC:city")),
        ("{}", "01"),
        ("{}:", ("pos", "neg")),
        ("[{}]", ("card_lost", "top_up")),
    ],
)
def test_lines_that_start_with_their_label(save, form, labels):
    rows = list(zip((GOOD, BAD, LATE, ODD), labels * 2, strict=True))
    whole = [f"{form.format(label)} {text}" for text, label in rows]
    path = save("\n".join(whole), "train.label")
    assert pairs(path) == rows and fields(path, "text", text="line") == whole


def test_trec_s_coarse_classes(save):
    path = save("NUM:date When was it ?\nNUM:count How many ?\n", "train.label")
    assert fields(path, "label", label="coarse") == ["NUM", "NUM"]


@pytest.mark.parametrize("starts", [("What", "How"), ("1", "2"), ("Ann:", "Bob:"), ("i", "the")])
def test_prose_keeps_its_first_word(save, starts):
    texts = [f"{start} thing number {n}" for n in range(10) for start in starts]
    assert pairs(save("\n".join(texts), "a.txt")) == [(text, None) for text in texts]
