"""Ordinary files that only look like a tool's export or a list of labelled lines."""

import pytest

from compress.errors import DecoctError
from tests.distill.readers.files import fields, pairs, saved, table_text

TEXTS = [f"the kettle that I bought on day {n} still boils fast" for n in range(24)]
REPLIES = [f"Thank you for writing on day {n}. " + "We are glad to hear of it. " * 5 for n in range(24)]
LABELS = ["praise", "fault", "praise"] * 8
RIGHT = list(zip(TEXTS, LABELS, strict=True))
SPAN = [{"start": 4, "end": 10, "label": "PRODUCT"}]
GREETINGS = [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "hello"}]


def chat(text, reply):
    return [{"role": "user", "content": text}, {"role": "assistant", "content": reply}]


# Each makes a row from its number, its text and its label.
TABLES = {
    "constant prompt": lambda n, text, label: {"body": text, "prompt": "Sort this one", "output": label},
    "text beside input": lambda n, text, label: {"text": text, "input": f"{n}.eml", "output": label},
    "Alpaca's text": lambda n, text, label: {
        "instruction": text,
        "output": label,
        "text": f"### Instruction: {text} ### Response: {label}",
    },
    "judged completion": lambda n, text, label: {"prompt": text, "completion": REPLIES[n], "verdict": label},
    "text beside messages": lambda n, text, label: {"text": text, "messages": GREETINGS, "intent": label},
    "rendered messages": lambda n, text, label: {
        "text": f"<user>{text}<assistant>{label}",
        "messages": chat(text, label),
    },
    "chat with an intent": lambda n, text, label: {"messages": chat(text, REPLIES[n]), "intent": label},
    "reasoning": lambda n, text, label: {"messages": chat(text, f"<think>{REPLIES[n]}</think>\n\n{label}")},
    "Cohere": lambda n, text, label: {
        "messages": [{"role": "User", "content": text}, {"role": "Chatbot", "content": label}]
    },
    "LangChain": lambda n, text, label: {
        "messages": [{"type": "human", "content": text}, {"type": "ai", "content": label}]
    },
    "entities": lambda n, text, label: {"text": text, "entities": SPAN, "verdict": label},
    "list of cats": lambda n, text, label: {"text": text, "cats": ["home", "tea"], "sentiment": label},
    "joined projects": lambda n, text, label: {
        "id": n % 3,
        "annotation_id": n,
        "annotator": 1,
        "text": text,
        "label": label,
    },
    "blank respondent": lambda n, text, label: {"RespondentID": n or None, "comment": text, "label": label},
    "shop's reply": lambda n, text, label: {"review": text, "owner_reply": REPLIES[n], "label": label},
    "split": lambda n, text, label: {"text": text, "category": label, "part": ["train", "test"][n % 2]},
    "encoded": lambda n, text, label: {"text": text, "category": label, "encoded": int(label == "fault")},
}


@pytest.mark.parametrize("form", TABLES)
def test_a_table_gives_its_own_text_and_label(form):
    assert pairs([TABLES[form](n, text, label) for n, (text, label) in enumerate(RIGHT)]) == RIGHT


def test_a_flag_still_names_the_entities_or_the_reply():
    entities = [TABLES["entities"](0, *row) for row in RIGHT]
    judged = [TABLES["judged completion"](n, *row) for n, row in enumerate(RIGHT)]

    assert fields(entities, "tags", label="entities")[0][:3] == ("O", "B-PRODUCT", "O")
    assert fields(judged, "targets", label="completion")[0] == (REPLIES[0].strip(),)


@pytest.mark.parametrize("name", ["completion", "response"])
@pytest.mark.parametrize("form", ['{{"label": "{}", "reason": "{}"}}', "<think>{1}</think>{0}"])
def test_a_label_is_found_in_a_long_reply(name, form):
    rows = [{"prompt": text, name: form.format(label, REPLIES[n])} for n, (text, label) in enumerate(RIGHT)]

    assert pairs(rows, task="classification") == RIGHT


def test_links_under_text_beside_prose_are_asked_about():
    rows = [{"text": f"https://example.com/{n}", "title": text} for n, text in enumerate(TEXTS)]
    with pytest.raises(DecoctError, match="could be any of columns 'text', 'title'"):
        pairs(rows)


@pytest.mark.parametrize(
    "labels", [["C", "C#", "C#/.NET"], ["[0.0, 0.5)", "[0.5, 1.0)", "[0.5, 1.0)"], ["A", "A-", "A+"]]
)
def test_a_label_with_marks_in_it_stays_whole(tmp_path, labels):
    rows = list(zip(range(24), TEXTS, labels * 8, strict=True))
    path = saved(tmp_path, "rows.csv", table_text([("id", "text", "label"), *rows]))

    assert fields(path, "label") == labels * 8


@pytest.mark.parametrize(
    "lines",
    [
        ["Positive reviews are rare", "Negative tests came back", "Positive people help", "Negative space"],
        [f"{n % 6} stars, {text}" for n, text in enumerate(TEXTS)],
        [f"{n % 4 + 1} {text}" for n, text in enumerate(TEXTS)],
        ["what does __label__x mean", "how do I train"],
    ],
)
def test_plain_text_keeps_its_first_words(tmp_path, lines):
    assert fields(saved(tmp_path, "lines.txt", "\n".join(lines)), "text") == lines


@pytest.mark.parametrize(
    ("labels", "between"), [(["3", "1", "2", "2"], " "), (["NUM", "LOC"], " "), (["spam", "ham"], " - ")]
)
def test_a_leading_label_leaves_the_text(tmp_path, labels, between):
    rows = [(text, labels[n % len(labels)]) for n, text in enumerate(TEXTS)]
    path = saved(tmp_path, "lines.txt", "\n".join(f"{label}{between}{text}" for text, label in rows))

    assert pairs(path) == rows


def test_a_receipts_total_is_a_text_with_its_class(tmp_path):
    rows = [
        ("Tea 2.50", "0"),
        ("Total: 2.50", "2"),
        ("Thank you", "1"),
        ("Jam 4.00", "0"),
        ("TOTAL 4.00", "2"),
    ]

    assert pairs(saved(tmp_path, "lines.csv", table_text([("text", "label"), *rows]))) == rows


def test_a_total_among_texts_of_one_column_is_a_text(tmp_path):
    texts = ["Tea and jam", "Total 5", "Thank you"]

    assert fields(saved(tmp_path, "lines.csv", "\n".join(["text", *texts])), "text") == texts
