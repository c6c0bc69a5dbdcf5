"""Cuts a long recording where it is quietest, because attention's memory grows with length squared."""

import numpy as np

LONGEST_WHOLE_SECONDS = 60
_SEARCH_SECONDS = (15, 30)
_PAUSE_SECONDS = 0.3


def cut_at_pauses(samples: np.ndarray, sample_rate: int) -> list[tuple[int, np.ndarray]]:
    """Pieces with their first sample's position. Up to a minute stays whole."""
    if len(samples) <= LONGEST_WHOLE_SECONDS * sample_rate:
        return [(0, samples)]
    earliest, latest = (seconds * sample_rate for seconds in _SEARCH_SECONDS)
    pause = int(_PAUSE_SECONDS * sample_rate)
    starts = [0]
    while len(samples) - starts[-1] > latest:
        energy = np.cumsum(np.square(samples[starts[-1] + earliest : starts[-1] + latest], dtype=np.float64))
        starts.append(starts[-1] + earliest + int(np.argmin(energy[pause:] - energy[:-pause])) + pause // 2)
    return list(zip(starts, np.split(samples, starts[1:]), strict=True))
