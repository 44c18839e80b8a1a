"""`python -m MODULE` in a process of its own, forked from a server that has imported the heavy libraries.

That saves ten seconds a process. A test of what happens while those libraries are imported, or of a variable
that they read then, needs `subprocess`. On a system that cannot fork, these fall back on it.
"""

import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
from contextlib import chdir
from functools import cache
from multiprocessing.connection import Connection
from pathlib import Path

from compress.bench import latency
from tests.places import ROOT

CAN_FORK = "forkserver" in multiprocessing.get_all_start_methods()


@cache
def context():
    """The multiprocessing context whose children are forked from the server."""
    if not CAN_FORK:
        return multiprocessing.get_context("spawn")
    from multiprocessing import forkserver

    forkserver.set_forkserver_preload(["tests.preloaded"])
    # The server looks for that module in its working folder.
    with chdir(ROOT):
        forkserver.ensure_running()
    return multiprocessing.get_context("forkserver")


class Forked:
    """As much of `subprocess.Popen` as the tests and a pool of workers use. Its stdin is always a pipe."""

    def __init__(self, command, *, stdout=1, stderr=2, cwd=".", env=os.environ, **_):
        reader, writer = os.pipe()
        self.stdin = os.fdopen(writer, "wb")
        # A connection is the form in which multiprocessing hands a file descriptor to a child.
        streams = [Connection(each) for each in (reader, os.dup(stdout), os.dup(stderr))]
        self._command = list(map(str, command))
        arguments = self._command[self._command.index("-m") + 1 :]
        inherited = streams, Path(cwd).absolute(), dict(env), latency.TURN_MS
        self._process = context().Process(target=_run_module, args=(arguments, *inherited))
        self._process.start()
        self.pid = self._process.pid
        for stream in streams:
            stream.close()

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired(self._command, timeout)
        return self.returncode

    def kill(self):
        self._process.kill()


Popen = Forked if CAN_FORK else subprocess.Popen


def run(command, *, capture_output, input=None, text=False, timeout=300, **options):
    """As `subprocess.run`, for output that is captured."""
    assert capture_output
    mode = "w+" if text else "w+b"
    with tempfile.TemporaryFile(mode) as out, tempfile.TemporaryFile(mode) as err:
        process = Popen(command, stdin=subprocess.PIPE, stdout=out.fileno(), stderr=err.fileno(), **options)
        with process.stdin:
            if input:
                process.stdin.write(input.encode() if text else input)
        try:
            process.wait(timeout)
        finally:
            process.kill()
        out.seek(0)
        err.seek(0)
        return subprocess.CompletedProcess(command, process.returncode, out.read(), err.read())


def _run_module(arguments, streams, cwd, environment, turn_ms):
    latency.TURN_MS = turn_ms
    for number, stream in enumerate(streams):
        os.dup2(stream.fileno(), number)
        stream.close()
    sys.stdin = os.fdopen(0, closefd=False)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = arguments
    runpy.run_module(arguments[0], run_name="__main__", alter_sys=True)
