import threading
import time
from contextlib import closing

import pytest

from gpu_seg.core.threads import ThreadPool, disable_parallel_map, parallel_map, run_ahead


@pytest.mark.parametrize("thread_count", [1, 3])
def test_nested_parallel_map_stays_on_its_pool_without_deadlock(thread_count):
    def run_inner(start):
        return parallel_map(lambda n: (start + n, threading.get_ident()), range(5))

    with ThreadPool(thread_count) as pool:
        groups = pool.submit(parallel_map, run_inner, range(0, 40, 5)).result(timeout=30)
    values, threads = zip(*(pair for group in groups for pair in group), strict=True)
    assert values == tuple(range(40))
    assert len(set(threads)) <= thread_count


def test_disabled_parallel_map_runs_on_the_calling_thread():
    with disable_parallel_map():
        assert set(parallel_map(lambda _: threading.get_ident(), range(4))) == {
            threading.get_ident()
        }


def test_run_ahead_waits_for_running_tasks_when_closed():
    started, finished = threading.Event(), []

    def process(item):
        if item == 0:
            started.wait(30)
            raise ValueError("first item")
        started.set()
        time.sleep(0.05)
        finished.append(item)

    with ThreadPool(2) as pool:
        futures = (pool.submit(process, n) for n in range(9))
        with pytest.raises(ValueError, match="first item"), closing(run_ahead(futures, 2)) as done:
            next(done).result()
        assert finished == [1]
