import pytest

from tests.distributed.ranks import RankPool


@pytest.fixture(scope="package")
def get_rank_pool():
    """Yield a function that returns the shared pool of a size, restarted only if a test left it unresponsive."""
    pools = {}

    def get_pool(size):
        if size in pools and not pools[size].is_responsive:
            pools.pop(size).close()
        if size not in pools:
            pools[size] = RankPool(size)
        return pools[size]

    yield get_pool
    for pool in pools.values():
        pool.close()


@pytest.fixture(params=[1, 2, 3])
def rank_pool(request, get_rank_pool):
    return get_rank_pool(request.param)


@pytest.fixture
def two_rank_pool(get_rank_pool):
    return get_rank_pool(2)


@pytest.fixture
def three_rank_pool(get_rank_pool):
    return get_rank_pool(3)
