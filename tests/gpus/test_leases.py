import threading

from harness.gpus.discover import Gpu
from harness.gpus.leases import Leases
from tests.world.project import eventually

GPUS = [Gpu(index, index, f"GPU-{index}", "Double", "8.0") for index in range(2)]


def test_a_large_request_isnt_overtaken_by_a_small_one(tmp_path):
    leases, served = Leases(GPUS, tmp_path), []

    def ask(count):
        with leases.lease(count):
            served.append(count)

    threads = [threading.Thread(target=ask, args=(count,)) for count in (2, 1)]
    with leases.lease(1):
        for waiting, thread in enumerate(threads, 1):
            thread.start()
            eventually(lambda waiting=waiting: len(leases._queue) == waiting)
    for thread in threads:
        thread.join()
    assert served == [2, 1]


def test_two_runs_that_share_a_cache_get_different_gpus(tmp_path):
    with Leases(GPUS, tmp_path).lease(1) as first, Leases(GPUS, tmp_path).lease(1) as second:
        assert first + second == GPUS
