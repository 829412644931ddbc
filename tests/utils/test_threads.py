import os
import sys

import pytest
import torch
from conftest import command

from lapfed.training.kernels import tuned


@pytest.mark.parametrize(
    ("setting", "threads"), [("1", 1), ("2,1", 2), ("64", 3), ("", 3), ("0", 3), ("many", 3)]
)
def test_omp_num_threads_is_a_cap(monkeypatch, setting, threads):
    monkeypatch.setenv("OMP_NUM_THREADS", setting)
    before = torch.get_num_threads()
    with tuned(3):
        assert torch.get_num_threads() == threads
    assert torch.get_num_threads() == before


IDLING = """
import os, subprocess, sys, time

os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
import torch
from lapfed.training.kernels import tuned

values = torch.zeros(70_000)  # enough for two threads to share
neighbour = subprocess.Popen([sys.executable, "-c", "while True: pass"])
with tuned(2):
    before = time.process_time() - time.thread_time()
    for _ in range(200):
        values.add_(1)
        time.sleep(0.002)
    print(time.process_time() - time.thread_time() - before)
neighbour.kill()
"""


def test_idle_threads_sleep_on_a_shared_machine_although_torch_was_imported_first():
    """By the CPU time of the other threads, to which a busy machine does not add."""
    plain = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    seconds = float(command("-c", IDLING, program=sys.executable, env=plain).stdout)
    assert 0 < seconds < 0.15  # a thread that spins takes all 0.4
