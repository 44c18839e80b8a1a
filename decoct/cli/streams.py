"""`predict`'s two ends: lines from stdin as they come, and JSON lines to stdout or to a file."""

import codecs
import json
import sys
import uuid
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TextIO

from compress.errors import DecoctError
from distill.report.progress import note

Batches = Iterable[Iterable[Mapping[str, Any]]]


def stdin_batches() -> Iterator[list[str]]:
    """Whatever whole lines have arrived: one at a time from a person or a program, thousands from a file."""
    if sys.stdin.isatty():
        note("Type one text a line; Ctrl-D ends.")
    stream: Any = sys.stdin.buffer
    chunk = stream.read1(1 << 16)
    utf16 = chunk.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    decoder, rest = codecs.getincrementaldecoder("utf-16" if utf16 else "utf-8-sig")("replace"), ""
    while chunk:
        *lines, rest = (rest + decoder.decode(chunk)).split("\n")
        yield [line.strip() for line in lines]
        chunk = stream.read1(1 << 16)
    if rest := rest + decoder.decode(b"", final=True):
        yield [rest.strip()]


def write_json_lines(batches: Batches, out: Path | None, overwrite: bool) -> None:
    """A file appears whole or not at all."""
    if out is None:
        _write(batches, sys.stdout)
        return
    if out.suffix.lower() in (".csv", ".tsv", ".xlsx"):
        raise DecoctError(f"predict writes JSON lines. Name the file {out.with_suffix('.jsonl').name}.")
    if out.is_dir() or (out.exists() and not overwrite):
        raise DecoctError(f"{out} exists. Name another file{'' if out.is_dir() else ', or add --overwrite'}.")
    temporary = out.with_name(f".{out.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        try:
            with temporary.open("w", encoding="utf-8") as file:
                _write(batches, file)
            temporary.replace(out)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise DecoctError(f"Cannot write {out}: {error.strerror}. Choose another --out.") from None


def _write(batches: Batches, file: TextIO) -> None:
    for batch in batches:
        file.writelines(json.dumps(row) + "\n" for row in batch)
        file.flush()
