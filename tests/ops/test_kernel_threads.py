"""The threads that run a kernel, and their polling between kernels."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from hardmine_nerf.ops.cpu.runtime import threads
from hardmine_nerf.ops.cpu.runtime.polling import Patience, signal_and_poll


def mark(counters, worker, marks):
    marks[worker] += 1


def test_a_poll_signals_once_and_says_whether_the_counter_got_there():
    signalled, polled = np.zeros(1, np.int64), np.array([3])
    assert [signal_and_poll(signalled, polled, least, 100) for least in (2, 3, 4)] == [True, True, False]
    assert (signalled[0], polled[0]) == (3, 3)


@pytest.mark.parametrize("late_one_in, least, most", [(50, 1, 1), (3, 0, 0.1)])
def test_polling_pauses_only_while_helpers_often_start_late(late_one_in, least, most):
    patience, polled = Patience(), 0
    for _ in range(5000):
        if patience.next_launch_polls():
            polled += 1
            if polled % late_one_in == 0:
                patience.note_late_start()
    assert least <= polled / 5000 <= most
    assert [patience.next_launch_polls() for _ in range(1000)][-1]


def test_callers_at_the_same_time_each_get_every_worker_once():
    def launch(workers):
        threads.run(workers, mark, marks := [0] * workers)
        return marks

    counts = [2, 3, 1, 4] * 100
    with ThreadPoolExecutor(3) as callers:
        assert list(callers.map(launch, counts)) == [[1] * count for count in counts]


def test_a_helpers_error_reaches_the_caller_and_the_helper_serves_on():
    with pytest.raises(IndexError):
        threads.run(2, mark, [0])
    threads.run(2, mark, marks := [0, 0])
    assert marks == [1, 1]
