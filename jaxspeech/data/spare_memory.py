"""Reuses the memory of batches, as faulting in fresh pages can take a fifth as long as decoding FLAC."""

import weakref
from collections import deque

import numpy as np


class SpareMemory:
    """Gives out float32 arrays, and takes their memory back once nothing refers to them or their views.

    Any thread may use it. It keeps no more buffers than were in use at one time.
    """

    def __init__(self) -> None:
        self._buffers = deque[np.ndarray]()

    def empty(self, rows: int, width: int) -> np.ndarray:
        buffer = self._buffer(rows * width)
        # Every view refers to `whole`. Without the memoryview between them, they would refer to `buffer`.
        whole = np.frombuffer(buffer.data, np.float32, rows * width)
        weakref.finalize(whole, self._buffers.append, buffer)
        return whole.reshape(rows, width)

    def _buffer(self, size: int) -> np.ndarray:
        try:
            spare = self._buffers.pop()
        except IndexError:
            return np.empty(size, np.float32)
        return spare if len(spare) >= size else np.empty(size, np.float32)
