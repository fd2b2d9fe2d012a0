import numpy as np

import graphc
from graphc.pool import HostBlock, Pool, pooled_empty


def test_a_block_comes_back_only_when_no_view_of_it_is_left():
    pool = Pool(HostBlock)
    first = pool.take(5000)[0]
    view = first.flat[7:9]
    assert pool.take(5000)[0] is not first
    del view
    assert pool.take(4990)[0] is first


def test_blocks_are_aligned_and_hardly_larger_than_asked():
    for nbytes in (1, 4097, 1_000_001):
        flat = Pool(HostBlock).take(nbytes)[0].flat
        assert flat.ctypes.data % 64 == 0 and nbytes <= flat.nbytes <= 1.07 * nbytes + 64


def test_the_size_that_was_used_longest_ago_goes_first():
    pool, sizes = Pool(HostBlock), [1 << 18, 1 << 19, 1 << 18, 3 << 17]
    with graphc.change_flags(pool_megabytes=1):
        for size in sizes:
            pool.take(size)
    assert list(pool.blocks) == sizes[2:] and pool.held == sum(sizes[2:])


def test_a_disowned_block_never_comes_back():
    pool = Pool(HostBlock)
    block = pool.take(5000)[0]
    pool.disown(block.token)
    assert pool.take(5000)[0] is not block


def test_pooled_arrays_that_are_alive_share_nothing():
    a, b = (pooled_empty((300, 300), np.dtype("float64")) for _ in range(2))
    assert not np.shares_memory(a, b)
