"""What the tests of the readers share."""

import csv
import io

from distill.readers.examples import Columns
from distill.readers.sources import read_examples


def saved(folder, name, content):
    path = folder / name
    path.write_text(content, encoding="utf-8")
    return path


def fields(source, names, **columns):
    """For each row, the fields that `names` lists; a lone field comes bare."""
    examples = read_examples(source, Columns(**columns)).examples
    rows = [tuple(getattr(example, name) for name in names.split()) for example in examples]
    return [row if len(row) > 1 else row[0] for row in rows]


def dataset(rows, **classes):
    """Stands in for a Dataset whose named columns are each a Sequence of ClassLabel."""

    def sequence(names):
        return type("Sequence", (), {"feature": type("ClassLabel", (), {"names": names})})

    features = {key: sequence(names) for key, names in classes.items()}
    return type("Dataset", (list,), {"column_names": list(rows[0]), "features": features})(rows)


ROWS = [
    ("A quiet, moving triumph", "positive"),
    ("The café scenes drag; it’s long", "negative"),
    ('She said "never again" and left', "negative"),
    ("two lines\nof praise", "positive"),
    ("NA", "negative"),
    ("null", "positive"),
]


def table_text(rows, **dialect):
    out = io.StringIO()
    csv.writer(out, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return out.getvalue()


def pairs(source, **columns):
    return [(example.text, example.label) for example in read_examples(source, Columns(**columns)).examples]
