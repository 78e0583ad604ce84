import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from sparsemdp.runtime import arrays, page_cache
from sparsemdp.runtime.tuning import Tuning, use_tuning

SIZE = 400_000


@pytest.mark.skipif(not page_cache.HAS_HUGE_PAGES, reason="only huge pages are cached")
def test_allocate_reuses_region_after_last_view_is_collected():
    page_cache.release_idle_regions()
    array = arrays.allocate_float64(SIZE)
    array[:] = 7
    view = array[::2]
    del array
    others = [arrays.allocate_float64(SIZE) for _ in range(3)]
    assert not any(np.shares_memory(view, other) for other in others)
    del view
    assert arrays.allocate_float64(SIZE)[SIZE // 2] == 7


@pytest.mark.skipif(not page_cache.HAS_HUGE_PAGES, reason="only huge pages are cached")
def test_allocate_maps_zeroed_region_if_page_cache_is_disabled():
    arrays.allocate_float64(SIZE).fill(7)
    with use_tuning(Tuning(max_page_cache_bytes=0)):
        arrays.allocate_float64(SIZE).fill(7)
        assert not arrays.allocate_float64(SIZE).any()


def test_allocate_arena_uses_numpy_allocator_if_disabled():
    with use_tuning(Tuning(min_huge_page_vector_size=math.inf)):
        vectors = [arrays.allocate_float64(SIZE), *arrays.allocate_arena((SIZE, np.int32), (SIZE, np.int64))]
    assert all(vector.flags.owndata for vector in vectors)


def test_allocate_arena_returns_disjoint_memory_to_concurrent_threads():
    def fill_and_check(fill_value):
        array, unused_array = arrays.allocate_arena((SIZE, np.int32), (SIZE, np.int32))
        array.fill(fill_value)
        del unused_array
        return array.min() == array.max() == fill_value

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(fill_and_check, range(400)))


@pytest.mark.parametrize("cache_bytes", [0, 1 << 20, 4 << 20, 96 << 20])
def test_allocate_preserves_live_vectors_across_reuse_and_release(cache_bytes):
    rng = np.random.default_rng(0)
    live_vectors = {}
    page_cache.release_idle_regions()
    with use_tuning(Tuning(max_page_cache_bytes=cache_bytes)):
        for fill_value in range(600):
            vector = arrays.allocate(int(rng.integers(1, 60_000)), rng.choice([np.int16, np.int32, np.int64]))
            vector.fill(fill_value)
            live_vectors[rng.integers(40)] = vector, fill_value
            if fill_value % 97 == 0:
                page_cache.release_idle_regions()
            assert all(vector[0] == vector[-1] == expected for vector, expected in live_vectors.values())
    assert all((vector == expected).all() for vector, expected in live_vectors.values())
