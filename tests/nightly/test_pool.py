import contextlib
import os

from fuzzir.run import pool


@contextlib.contextmanager
def telling_its_pid(is_interrupted):
    yield lambda count: iter([os.getpid()] * count)


def test_a_process_is_replaced_between_jobs_once_it_is_old(monkeypatch):
    monkeypatch.setattr(pool, "_MOST_ANSWERS", 5)
    answers = []
    with pool.LocalPool(1, telling_its_pid) as local:
        for count in (1, 9, 1):
            local.submit(count)
            while not local.has_room:
                answers += [answer for _, answer in local.poll(1)]
    pids = [answer for answer in answers if answer is not pool.End.DONE]
    assert (len(pids), len(set(pids[:10])), len(set(pids))) == (11, 1, 2)
