"""From a path to its characters: refuses what is not a text file, and finds the encoding."""

import codecs
import gzip
import io
import re
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

from compress.errors import DecoctError

CHUNK_BYTES = 1 << 20
SAMPLE_BYTES = 1 << 16
# Of one line, cell or text: several times the longest novel.
MAX_CHARACTERS = 1 << 24

# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
EXPORT = "Save it as CSV (UTF-8) or JSON Lines."
WORKBOOK, PARQUET, _GZIP = b"PK\x03\x04", b"PAR1\x15", b"\x1f\x8b"
SIGNATURES = {
    WORKBOOK: f"an xlsx workbook or a zip archive. {EXPORT}",
    b"\xd0\xcf\x11\xe0": f"an xls workbook, a locked xlsx one or a Word document. {EXPORT}",
    PARQUET: f"a Parquet file. {EXPORT}",
    b"%PDF-": f"a PDF. {EXPORT}",
    b"{\\rtf": "rich text. Save it as plain text.",
    _GZIP: "compressed twice. Unpack it first.",
    b"\xfd7zXZ": "compressed with xz. Unpack it first.",
    b"BZh91AY": "compressed with bzip2. Unpack it first.",
}
# What spreadsheets write where they do not write Unicode; the likelier first.
CODE_PAGES = ["gb18030", "cp1252", "cp932", "cp949", "big5", "cp1251", "cp1253", "cp1255", "cp1256"]
CLEARLY_BETTER = 0.12


@dataclass(frozen=True)
class TextFile:
    path: Path
    encoding: str

    @property
    def suffix(self) -> str:
        return Path(self.path.name.lower().removesuffix(".gz")).suffix

    def open(self) -> TextIO:
        """Every kind of line end is read as a line feed."""
        return _opened(self.path, self.encoding)


def first_bytes(path: Path) -> bytes:
    """Refuses what is no file."""
    try:
        if path.is_dir():
            raise DecoctError(f"{path} is a folder. Name a file inside it.")
        if not path.exists():
            raise DecoctError(f"{path} does not exist. Check the path; the current folder is {Path.cwd()}.")
        if not path.is_file():
            raise DecoctError(f"{path} is a pipe or a device, which cannot be read twice. Save it to a file.")
        with path.open("rb") as file:
            return file.read(8)
    except OSError as error:
        raise DecoctError(f"{str(path)[:200]} cannot be read: {error.strerror}.") from error


def text_file(path: Path, quietly: bool = False) -> TextFile:
    """Checks every byte, so that reading cannot fail half way."""
    try:
        encoding = _encoding(path)
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise DecoctError(f"{path.name} is a gzip file that is damaged or cut off. Fetch it again.") from None
    except OSError as error:
        raise DecoctError(f"{path} cannot be read: {error.strerror}.") from error
    if not (quietly or encoding.startswith("utf")):
        from distill.host.progress import warn

        warn(f"{path.name} is not UTF-8, and is read as {encoding}. If letters look wrong, save it as UTF-8.")
    return TextFile(path, encoding)


def _unpacked(path: Path) -> Any:
    return gzip.open(path) if first_bytes(path).startswith(_GZIP) else path.open("rb")


def _opened(path: Path, encoding: str, errors: str = "strict") -> TextIO:
    return io.TextIOWrapper(_unpacked(path), encoding, errors)


def _encoding(path: Path) -> str:
    with _unpacked(path) as file:
        head = file.read(SAMPLE_BYTES)
    for signature, kind in SIGNATURES.items():
        if head.startswith(signature):
            raise DecoctError(f"{path.name} is {kind}")
    declared = next((name for mark, name in MARKS.items() if head.startswith(mark)), None)
    encoding = declared or _unmarked_utf16(head) or "utf-8"
    if not _is_text(head.decode(encoding, errors="replace")):
        raise DecoctError(f"{path.name} is a binary file, not text. {EXPORT}")
    line = _first_bad_line(path, encoding)
    if line is None:
        return encoding
    guess = _code_page(_lines_beyond_ascii(path)) if encoding == "utf-8" else None
    if guess is None or _first_bad_line(path, guess) is not None:
        raise DecoctError(
            f"{path.name}, line {line}: not valid {encoding.removesuffix('-sig').upper()}. The file is "
            "damaged, or mixes encodings. Mend that line, or save the file again as UTF-8."
        )
    return guess


def _unmarked_utf16(head: bytes) -> str | None:
    even, odd = head[::2].count(0), head[1::2].count(0)
    if max(even, odd) < max(2, len(head) // 200) or min(even, odd) * 2 > max(even, odd):
        return None
    return "utf-16-le" if odd > even else "utf-16-be"


def _is_text(head: str) -> bool:
    return len(re.findall(r"[\x00-\x08\x0e-\x19]", head)) <= 1 + len(head) // 100


def _first_bad_line(path: Path, encoding: str) -> int | None:
    try:
        with _opened(path, encoding) as file:
            _check_lines(path, file)
    except UnicodeError:
        with _opened(path, encoding, "replace") as file:
            return next((number for number, line in enumerate(file, 1) if "\ufffd" in line), 1)
    return None


def _check_lines(path: Path, file: TextIO) -> None:
    """Reads to the end. JSON is often all on one line, and has a limit of its own."""
    line, length, is_json = 1, 0, None
    while chunk := file.read(CHUNK_BYTES):
        is_json = chunk.lstrip().startswith(("{", "[")) if is_json is None else is_json
        if length + len(chunk.partition("\n")[0]) > MAX_CHARACTERS and not is_json:
            raise DecoctError(
                f"{path.name}, line {line}: longer than {MAX_CHARACTERS:,} characters. Split it."
            )
        line += chunk.count("\n")
        length = len(chunk) - chunk.rfind("\n") - 1 + length * ("\n" not in chunk)


def _lines_beyond_ascii(path: Path) -> list[bytes]:
    """The only lines that say anything about the encoding, wherever in the file they are."""
    lines, size = [], 0
    with _opened(path, "latin-1") as file:
        while size < SAMPLE_BYTES and (line := file.readline()):
            if not line.isascii():
                lines.append(line.encode("latin-1"))
                size += len(line)
    return lines


def _code_page(lines: list[bytes]) -> str | None:
    # Other encodings seldom form valid UTF-8 by chance: this is UTF-8 with damage in it.
    if sum(_decodes(line, "utf-8") for line in lines) * 3 >= len(lines):
        return None
    data = b"".join(lines)
    # Accents and curly quotes stand alone among ASCII letters, and are too few for statistics.
    runs = [len(run) for run in re.findall(rb"[\x80-\xff]+", data)]
    is_western = sum(runs) < 1.6 * len(runs) or (max(runs) < 4 and sum(runs) < 0.4 * len(data))
    if is_western and _decodes(data, "cp1252"):
        return "cp1252"
    from charset_normalizer import from_bytes

    matches = from_bytes(data, cp_isolation=CODE_PAGES)
    fits = {match.encoding: match.coherence - match.chaos for match in matches}
    if not fits:
        return next((name for name in CODE_PAGES[:2] if _decodes(data, name)), None)
    # A few short rows fit several, so another must fit clearly better than the commonest.
    best = max(fits.values())
    return next((name for name in CODE_PAGES if fits.get(name, -1.0) > best - CLEARLY_BETTER), None)


def _decodes(data: bytes, encoding: str) -> bool:
    try:
        data.decode(encoding)
    except UnicodeDecodeError:
        return False
    return True
