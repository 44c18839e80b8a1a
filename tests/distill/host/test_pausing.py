import threading
from concurrent.futures import ProcessPoolExecutor

import torch
from filelock import FileLock

from distill.host import pausing
from tests import forks


def weight_during_and_after_a_pause(lock):
    weight = torch.nn.Parameter(torch.zeros(()))
    weight.grad = torch.ones(())
    step = threading.Thread(target=torch.optim.SGD([weight], lr=1).step)
    pausing.pause_with(lock)
    with FileLock(lock):
        step.start()
        step.join(0.2)
        during = weight.item()
    step.join()
    return during, weight.item()


def test_a_training_step_waits_while_another_worker_times_a_model(tmp_path):
    # The pause lasts as long as its process.
    with ProcessPoolExecutor(1, forks.context()) as worker:
        assert worker.submit(weight_during_and_after_a_pause, tmp_path / "timing").result() == (0, -1)
