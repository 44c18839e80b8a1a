"""`decoct.inspect`, which draws a model's attention. It imports torch only once `out` is checked."""

import os
from dataclasses import dataclass
from pathlib import Path

from compress.errors import DecoctError
from compress.paths import PathName, expanded
from compress.runtime.predictor import clean_input
from compress.task import Input, sides
from decoct.loading import check_finished
from distill.host.out_file import check_out_file, write_out_file
from distill.host.progress import note, warn
from distill.report.origin import public_name, teaching_network

_SUFFIXES = (".png", ".svg", ".pdf")
# With more, a teacher's 144 heads could not be read on one sheet.
_DRAWN_TOKENS = 32


@dataclass(frozen=True)
class Inspection:
    """The result of `inspect`: where the picture is, and how the student's layers match the teacher's.

    `mapping` gives each student layer the teacher layer that it resembles most, both counted from 1.
    `similarity` has a row for each student layer. Both are empty without a teacher, or with too few tokens.
    `cut` says that only the start of the text is drawn.
    """

    out: Path
    teacher: str | None
    mapping: dict[int, int]
    similarity: list[list[float]]
    cut: bool


def inspect(
    model: PathName, text: Input, out: PathName, teacher: PathName | None = None, *, overwrite: bool = False
) -> Inspection:
    """Draws every head's attention on a text or a pair. The teacher is by default the one that taught it."""
    path = expanded(out)
    text = _checked(text)
    _check_out(path, overwrite)
    for each in filter(None, (model, teacher)):
        check_finished(each)

    from distill.commands import inspect as inspection
    from distill.report.attention import Heads, attention_image

    models = [inspection.open_model(os.fspath(model), text)]
    if teacher is not None:
        models.append(inspection.open_model(os.fspath(teacher), text))
    elif saved := teaching_network(expanded(model)):
        try:
            models.append(inspection.open_model(saved, text))
        except DecoctError as error:
            warn(f"The model is drawn alone; name its teacher with --teacher. {str(error).splitlines()[0]}")

    drawn = inspection.cut(text, models, _DRAWN_TOKENS)
    remark = ""
    if drawn != text:
        remark = f"The text is cut to {_DRAWN_TOKENS} tokens or fewer for drawing."
        note(remark)
    readings = [(each.name, inspection.read(each, drawn)) for each in models]
    heads = [Heads(public_name(name), reading.tokens, reading.attention) for name, reading in readings]
    paired = len(models) > 1
    similarity = None
    if paired:
        similarity = inspection.similarity(models[0], models[1], inspection.cut(text, models))
        if similarity is None:
            note(f"Layers are compared over {inspection.FEWEST_TOKENS} tokens or more. Give a longer text.")
    title = " | ".join(sides(drawn))
    format = path.suffix[1:].lower()
    image = attention_image(heads[0], heads[1] if paired else None, similarity, title, remark, format)
    write_out_file(path, image)
    rows = [] if similarity is None else similarity.tolist()
    mapping = {layer: row.index(max(row)) + 1 for layer, row in enumerate(rows, 1)}
    return Inspection(path, models[1].name if paired else None, mapping, rows, drawn != text)


def _checked(text: Input) -> Input:
    texts = text if isinstance(text, tuple | list) and len(text) == 2 else [text]
    if not all(isinstance(each, str) and each.strip() for each in texts):
        raise DecoctError(f"inspect takes a text, or a pair of texts, that is not blank; not {text!r:.60}.")
    return clean_input(text)


def _check_out(path: Path, overwrite: bool) -> None:
    if path.suffix.lower() not in _SUFFIXES:
        raise DecoctError(f"--out must end in .png, .svg or .pdf, and {path} does not.")
    check_out_file(path, overwrite)
