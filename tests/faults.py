"""Training that meets a fault: a Ctrl-C in the test's process, or any fault in a process of its own."""

import itertools
import os
import pkgutil
import signal
import sys
from contextlib import contextmanager

import pytest

import decoct
from compress.bench import latency
from compress.paths import is_full
from distill.teachers import labelling
from distill.training import trainer


def distil(home, stderr, arguments, fault):
    """`fault` is a function, the number of its call, and a signal to raise before that or "full"."""
    place, number, kind = fault
    os.dup2(stderr.fileno(), 2)
    os.environ["DECOCT_HOME"] = home
    trainer.CHECKPOINT_EVERY_SECONDS = labelling.SAVE_EVERY_SECONDS = 0
    latency.TURN_MS = 5
    owner, _, name = place.replace(":", ".").rpartition(".")
    function, calls = pkgutil.resolve_name(place), itertools.count(1)

    def failing(*given, **named):
        if next(calls) == number:
            _fill_the_disk() if kind == "full" else signal.raise_signal(kind)
        return function(*given, **named)

    setattr(pkgutil.resolve_name(owner), name, failing)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        decoct.distill(**arguments)
    except KeyboardInterrupt:
        sys.exit(130)
    except OSError as error:
        os._exit(1 if is_full(error) else 3)
    except Exception:
        os._exit(3)


def _fill_the_disk():
    """From now on the system cuts off each write that would take a file past 10 kB."""
    import resource

    # The test's own log is a file too.
    sys.stderr = open(os.devnull, "w")  # noqa: PTH123, SIM115
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))


@contextmanager
def interrupted_at(stop):
    """The block must end in a Ctrl-C before that step of training, with every earlier step saved."""
    step = trainer.Trainer.step

    def stopping(self, number, *rest):
        if number == stop:
            raise KeyboardInterrupt
        return step(self, number, *rest)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(trainer, "CHECKPOINT_EVERY_SECONDS", 0)
        patch.setattr(trainer.Trainer, "step", stopping)
        yield
