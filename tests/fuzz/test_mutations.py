from random import Random

import pytest

from tests.fuzz import accepts, all_targets

TARGETS = all_targets()
PIECES = [
    b"",
    b"\0",
    b"\xff" * 4,
    b"\n",
    b" ",
    b"\t",
    b'"',
    b",",
    b"-",
    b"[",
    b"{",
    b"9" * 12,
    b"null",
    b"nan",
]


def mutated(data, generator):
    for _ in range(generator.randint(1, 3)):
        start, other = generator.randint(0, len(data)), generator.randint(0, len(data))
        piece = generator.choice([generator.choice(PIECES), generator.randbytes(1), data[other : other + 9]])
        data = data[:start] + piece + data[start + generator.choice([0, 1, len(piece), 7]) :]
    return data


@pytest.mark.parametrize("count", [40, pytest.param(1000, marks=pytest.mark.long)])
@pytest.mark.parametrize("name", TARGETS)
def test_a_damaged_file_is_read_or_refused_and_never_crashes(name, count, tmp_path):
    (seeds, parse), generator = TARGETS[name], Random(name)
    assert any(accepts(parse, seed, tmp_path) for seed in seeds), "no seed gets through the parser"
    for _ in range(count):
        accepts(parse, mutated(generator.choice(seeds), generator), tmp_path)
