"""Labels that offer a choice of spellings, and still travel as one row of integers.

A transcript is a row of slots, each with one or more spellings. A label is `unit + mark * vocabulary size`,
so plain labels are one slot with one spelling. No two optional slots are neighbours.
"""

from collections.abc import Sequence
from enum import IntEnum


class Mark(IntEnum):
    GOES_ON = 0
    OTHER_SPELLING = 1
    SLOT = 2
    OPTIONAL_SLOT = 3


def slot_labels(spellings: Sequence[Sequence[int]], vocabulary_size: int, optional: bool = False) -> list[int]:
    marks = [Mark.OPTIONAL_SLOT if optional else Mark.SLOT] + [Mark.OTHER_SPELLING] * (len(spellings) - 1)
    return [
        label
        for mark, (first, *rest) in zip(marks, spellings, strict=True)
        for label in (first + mark * vocabulary_size, *rest)
    ]
