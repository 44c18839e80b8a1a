"""The commands that look after decoct's own folder."""

import json
import time
from pathlib import Path
from typing import Any

import decoct
from decoct.cli.options import argument, option, switch, takes


@takes("clear as_json", clear=switch("--clear", "Remove all that no running command uses."))
def cache(clear: bool, as_json: bool) -> None:
    """List the teacher cache, or clear it.

    Example: decoct cache --clear
    """
    from distill.host.formatting import size
    from distill.host.home import home
    from distill.teachers.cache import cap

    most = cap()
    entries = decoct.cache(clear)
    if as_json:
        print(json.dumps([vars(entry) for entry in entries], default=str))
        return
    if entries:
        print(f"{'teacher':<14}{'content':<12}{'size':>9}  last used")
    for entry in entries:
        used = time.strftime("%Y-%m-%d %H:%M", time.localtime(entry.used))
        print(f"{entry.teacher:<14}{entry.content:<12}{size(entry.bytes):>9}  {used}")
    print(f"{size(sum(entry.bytes for entry in entries))} of at most {size(most)}, in {home() / 'cache'}.")
    if clear and entries:
        print("What is left is in use by a running command.")
    if stored := sum(each.answers for each in decoct.answers()):
        print(f"{stored:,} answers of LLMs and functions are kept apart from the cache: see decoct answers.")


@takes(
    "teacher out delete unanswered overwrite as_json",
    teacher=argument("A model folder, or a teacher's name or id; by default all.", default=None),
    out=option("FILE", "Write the answers as .csv, .xlsx or .jsonl, which --data reads.", Path),
    delete=switch("--delete", "Remove them from the store, for every model that shares them."),
    unanswered=switch("--unanswered", "Delete only refusals and malformed answers, to ask again."),
)
def answers(as_json: bool, **flags: Any) -> None:
    """List the stored answers of LLMs and functions, or write them out.

    Example: decoct answers tiny --out answers.csv
    """
    from distill.commands.answers import ID_LENGTH
    from distill.host.formatting import format_table, printable
    from distill.teachers.answers.store import store_path

    teachers = decoct.answers(**flags)
    if as_json:
        print(json.dumps([each._asdict() for each in teachers]))
        return
    rows = [
        [printable(each.name, 60), each.fingerprint[:ID_LENGTH], f"{len(each.labels):,}", f"{each.answers:,}"]
        for each in teachers
    ]
    if rows:
        print(*format_table([["teacher", "id", "labels", "answers"], *rows]), sep="\n")
    total = sum(each.answers for each in teachers)
    if flags["unanswered"]:
        print("Their refusals and malformed answers were deleted.")
    else:
        print(f"{total:,} answers {'were deleted from' if flags['delete'] else 'are in'} {store_path()}.")
    if flags["out"]:
        print(f"Wrote {flags['out']}.")


@takes("all", all=switch("--all", "Also those that were meant for another store."))
def sync(all: bool) -> None:
    """Send MLflow the records that it did not take at the time.

    Example: decoct sync --all
    """
    sent = decoct.sync(all)
    print("\n".join(f"Sent run {run_id}." for run_id in sent) or "No run was sent.")


@takes(
    "folder port",
    folder=argument("A model, a study or a sweep to open; by default a leaderboard.", Path, default=None),
    port=option("N", "5000 by default.", int, default=5000),
)
def ui(folder: Path | None, port: int) -> None:
    """Show every run in MLflow's dashboard, on this machine only.

    Example: decoct ui tiny --port 5001
    """
    decoct.ui(port, folder=folder)
