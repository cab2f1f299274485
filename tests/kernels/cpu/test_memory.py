import pytest

from occfast_kernels.cpu import memory

LARGE = 1 << 20


@pytest.fixture(autouse=True)
def _start_empty():
    memory.empty_cache()


def idle():
    memory._recycler._collect()
    return sum(block.size for block in memory._recycler.idle)


def test_a_block_is_reused_only_when_its_last_view_is_gone():
    tensor = memory.empty((LARGE,))
    address, view = tensor.data_ptr(), tensor[5:].detach()
    del tensor
    assert memory.empty((LARGE,)).data_ptr() != address
    del view
    assert memory.empty((LARGE,)).data_ptr() == address
    assert address % 64 == 0


def test_a_block_serves_anything_over_half_its_size():
    address = memory.empty((LARGE,)).data_ptr()
    smaller = memory.empty((LARGE // 2 + 1,))
    assert (smaller.data_ptr(), smaller.untyped_storage().nbytes()) == (address, 4 * len(smaller))
    del smaller
    assert memory.empty((LARGE,)).data_ptr() == address


def test_ever_new_sizes_do_not_pile_up():
    live = memory._recycler.live
    for extra in range(50):
        memory.empty((LARGE + extra,))
    assert idle() <= 1.25 * (LARGE + 50) + 0.25 * live


def test_empty_cache_gives_everything_back():
    memory.empty((LARGE,))
    assert idle() == LARGE
    memory.empty_cache()
    assert idle() == 0
