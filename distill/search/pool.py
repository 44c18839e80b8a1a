"""Starts a command's worker processes, and replaces those that die.

Trials run in processes of their own even with one worker, since a system that runs out of memory kills the
process and raises nothing.
"""

import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import torch

from compress.bench.hardware import hardware
from compress.errors import DecoctError
from distill.host.progress import note, warn
from distill.search.spec import WorkerSpec
from distill.search.store import Store
from distill.search.worker import GRACE_SECONDS
from distill.tracking import amend

Process = subprocess.Popen[bytes]


def run_workers(spec: WorkerSpec, store: Store, device: torch.device) -> None:
    """Runs the workers until no trial is left. They take the GPUs in turn, unless one is named."""
    line = spec.to_json().encode() + b"\n"
    devices = [str(device)] * spec.workers
    if device.type == "cuda" and device.index is None:
        devices = [f"cuda:{number % torch.cuda.device_count()}" for number in range(spec.workers)]
    threads = max(1, torch.get_num_threads() // spec.workers)
    workers: dict[int, Process] = {}
    if spec.workers > (cores := int(hardware()["cores"])):
        warn(f"{spec.workers} workers on {cores} cores only slow one another.")

    def start(number: int) -> None:
        workers[number] = process = _start(number, devices[number], threads, lock)
        assert process.stdin is not None
        with suppress(BrokenPipeError):
            process.stdin.write(line)
            process.stdin.flush()

    with store.announce_alive(spec.command), tempfile.TemporaryDirectory(prefix="decoct-") as scratch:
        lock = str(Path(scratch, "timing")) if _must_pause(spec, devices) else ""
        try:
            for number in range(spec.workers):
                start(number)
            while workers:
                time.sleep(0.2)
                for number, process in list(workers.items()):
                    if process.poll() is not None:
                        _stop([workers.pop(number)])
                        if process.returncode:
                            _fail_its_trial(spec, store, number, process.returncode)
                            start(number)
        finally:
            _stop(list(workers.values()))


def _must_pause(spec: WorkerSpec, devices: list[str]) -> bool:
    """Whether the others must pause while a worker measures latency. One thread is timed in CPU time."""
    budget = spec.recipe.budget
    share_a_gpu = torch.cuda.is_available() and len(set(devices)) < len(devices)
    return len(devices) > 1 and (budget.threads > 1 or budget.latency_device != "cpu" or share_a_gpu)


def _start(number: int, device: str, threads: int, lock: str) -> Process:
    limits = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "RAYON_NUM_THREADS"), str(threads))
    # -P, or a folder called distill in the working folder would be imported in place of ours.
    command = [sys.executable, "-P", "-m", "distill.search.worker", str(number), device, lock]
    environment = os.environ | limits | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    # Ctrl-C goes to the command alone, which then stops its workers in order.
    group = getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0)
    return Process(
        command, stdin=subprocess.PIPE, stdout=2, env=environment, start_new_session=True, creationflags=group
    )


def _stop(processes: list[Process]) -> None:
    for process in processes:
        assert process.stdin is not None
        with suppress(BrokenPipeError):
            process.stdin.close()
    for process in processes:
        try:
            process.wait(2 * GRACE_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def _fail_its_trial(spec: WorkerSpec, store: Store, worker: int, status: int) -> None:
    """Marks the trial of a dead worker as failed. Raises an error if no trial was the cause."""
    if status in (1, 2):
        # It has printed its own error, which the next worker would meet too.
        raise DecoctError("A worker stopped, for the reason above. Repeat the command to resume.")
    killed = -status == getattr(signal, "SIGKILL", None)
    reason = "was killed, most likely for lack of memory" if killed else f"crashed with status {status}"
    failure = {"failure": f"its process {reason}."}
    with store.lock():
        owned = [trial for trial in store.running() if trial.attrs.get("owner") == [spec.command, worker]]
        for trial in owned:
            store.end(trial, "failed", failure)
    if not owned:
        raise DecoctError(f"A worker {reason}, between trials. Repeat the command with fewer --workers.")
    note(f"Trial {owned[0].number} failed: its process {reason}.")
    with amend(owned[0].attrs.get("run_id")) as run:
        run.tags(failure)
        run.close_as("FAILED")
