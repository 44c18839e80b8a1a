"""Notes, warnings and progress bars, all on stderr. Users' text is never read as markup."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

# Where stderr is a log file, a bar becomes a line this often.
LOG_EVERY_SECONDS = 20.0


_silent = ContextVar("silent", default=False)


def note(message: str) -> None:
    if not _silent.get():
        print(message, file=sys.stderr, flush=True)


def warn(message: str) -> None:
    print(f"warning: {message}", file=sys.stderr, flush=True)


@contextmanager
def silence() -> Iterator[None]:
    """Hides notes and bars, and not warnings."""
    token = _silent.set(True)
    try:
        yield
    finally:
        _silent.reset(token)


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def count(number: float) -> str:
    """Three figures and a suffix: 731k, 67.0M."""
    return _scaled(number, ("", "k", "M", "G", "T"))


def size(byte_count: float) -> str:
    return _scaled(byte_count, (" B", " kB", " MB", " GB", " TB"))


def _scaled(number: float, units: tuple[str, ...]) -> str:
    power = 0
    while number >= 999.5 and power + 1 < len(units):
        number, power = number / 1000, power + 1
    decimals = 0 if power == 0 or number >= 99.95 else 1 if number >= 9.995 else 2
    return f"{number:.{decimals}f}{units[power]}"


@contextmanager
def progress(title: str, total: int, done: int = 0) -> Iterator[Callable[[int], None]]:
    """Shows the time left. Yields a function to call with each amount of work finished."""
    if _silent.get() or not sys.stderr.isatty():
        yield _log_lines(title, total, done)
        return
    columns = (
        TextColumn(title),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        TextColumn("left"),
    )
    with Progress(*columns, console=Console(stderr=True), refresh_per_second=2, redirect_stdout=False) as bar:
        task = bar.add_task(title, total=total, completed=done)
        yield lambda amount: bar.advance(task, amount)


def _log_lines(title: str, total: int, done: int) -> Callable[[int], None]:
    """The pace is taken from the end of the first piece of work, which holds warm-up and perhaps a cut."""
    first, started, last_line = -1, 0.0, 0.0

    def advance(amount: int) -> None:
        nonlocal done, first, started, last_line
        done += amount
        now = time.monotonic()
        if first < 0:
            first, started, last_line = done, now, now
        if now - last_line >= LOG_EVERY_SECONDS and first < done < total:
            last_line = now
            left = (now - started) * (total - done) / (done - first)
            note(f"{title}: {done / total:.0%}, {duration(left)} left")

    return advance
