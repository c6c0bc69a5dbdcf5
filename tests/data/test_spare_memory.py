import jax
import numpy as np

from jaxspeech.data.spare_memory import SpareMemory


def test_memory_is_reused_only_once_its_last_view_is_gone():
    memory = SpareMemory()
    row = memory.empty(4, 1000)[0, :10]
    address, other = row.ctypes.data, memory.empty(4, 1000)
    assert not np.shares_memory(row, other)
    del row
    assert memory.empty(3, 1100).ctypes.data == address
    assert memory.empty(5, 1000).shape == (5, 1000)


def test_an_array_on_a_device_keeps_its_values_even_if_it_shares_the_memory():
    memory, placed = SpareMemory(), []
    for number in range(20):
        values = memory.empty(1, 1024)[0]
        values[:] = number
        aligned = -values.ctypes.data % 64 // 4  # A CPU device copies an array that is not aligned.
        placed.append(jax.device_put(values[aligned : aligned + 512]))
    assert [set(np.asarray(each).tolist()) for each in placed] == [{number} for number in range(20)]
