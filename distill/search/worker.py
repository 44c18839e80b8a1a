"""A worker process, which runs trials: `python -m distill.search.worker NUMBER DEVICE PAUSE_LOCK`.

Its `WorkerSpec` is a line on stdin. It lives as long as that pipe is open, so it never outlasts its command.
"""

import _thread
import gc
import json
import os
import sys
import threading
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from compress.errors import DecoctError
from distill.host.allocation import reduce_garbage_collection
from distill.host.progress import note, silence

# The time that a stopped worker has to close its MLflow run.
GRACE_SECONDS = 5


def work(line: bytes, number: int, device: str, lock: str) -> None:
    """Runs trials until none is left. The slow imports are here, so that they too can be interrupted."""
    from distill.host.pausing import pause_with
    from distill.losses.registry import run_plugins
    from distill.pipeline.context import load_context
    from distill.pipeline.time_budget import Clock
    from distill.search.schedule import Schedule
    from distill.search.spec import WorkerSpec
    from distill.search.store import open_store
    from distill.search.trials import TrialRunner

    if lock:
        pause_with(Path(lock))
    data = json.loads(line)
    run_plugins(data["plugins"])
    spec = WorkerSpec.from_data(data)
    spec = replace(spec, recipe=replace(spec.recipe, training=replace(spec.recipe.training, device=device)))
    with open_store(spec.storage, spec.study, spec.costs) as store:
        with silence():
            runner = TrialRunner(spec, store, load_context(spec.recipe, spec.inputs, Clock(0)))
        schedule = Schedule(spec, store, number, len(runner.evaluator.rows))
        # The collection after each trial would take a second to visit the libraries' objects and the rows.
        gc.freeze()
        while trial := schedule.next():
            runner.run(trial)


def _stop_with_the_command(pipe: int) -> None:
    while os.read(pipe, 1):
        pass
    _thread.interrupt_main()
    time.sleep(GRACE_SECONDS)
    os._exit(1)


def main() -> None:
    reduce_garbage_collection()
    line = sys.stdin.buffer.readline()
    # The pipe leaves stdin. On Windows, a library that looks at stdin as it loads would wait for our read.
    pipe = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    threading.Thread(target=_stop_with_the_command, args=(pipe,), daemon=True).start()
    try:
        with suppress(KeyboardInterrupt):
            if line.endswith(b"\n"):
                work(line, int(sys.argv[1]), sys.argv[2], sys.argv[3])
    except (DecoctError, OSError) as error:
        note(f"Worker {sys.argv[1]} stopped: {error}")
        sys.exit(2)


if __name__ == "__main__":
    main()
