import os

import pytest

from jaxspeech.io.loading import LoadedBatch, Position, prefetched, thread_count


@pytest.mark.parametrize(("cores", "threads"), [(1, 2), (12, 12), (224, 16)])
def test_threads_follow_the_cores_that_the_process_may_use(monkeypatch, cores, threads):
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(cores), raising=False)
    assert (thread_count("auto"), thread_count(40)) == (threads, 40)


@pytest.mark.parametrize("threads", [1, 16])
def test_only_two_batches_wait_beyond_one_for_each_thread(threads):
    plan = ((number, Position(0, number)) for number in range(100))
    batches = prefetched(LoadedBatch, plan, threads)
    assert next(batches).batch == 0
    assert next(plan)[0] == 1 + threads + 2
