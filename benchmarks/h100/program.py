"""Counts the kernel launches and memory traffic of an optimised XLA program, from its text.

A kernel's traffic is its operands and results, less what it only slices from or updates in place. The cache
is ignored, and a loop of unknown length counts as one turn.
"""

import math
import re
from collections import Counter
from typing import NamedTuple

_VIEWS = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "after-all", "opt-barrier"}
_SLICES = {"slice", "dynamic-slice", "gather"}
_COLLECTIVES = ("all-reduce", "all-gather", "reduce-scatter", "all-to-all", "collective-permute")
_LINE = re.compile(r"%(?P<name>\S+) = (?P<shape>.+?) (?P<op>[a-z][a-z-]+)\((?P<operands>[^)]*)\)(?P<rest>.*)")
_NAME = re.compile(r"%([\w.-]+)")


class Instruction(NamedTuple):
    op: str
    shape: str
    operands: list[str]
    attributes: str

    @property
    def sizes(self):
        arrays = re.findall(r"(?:pred|[a-z]+(\d+)\w*)\[([\d,]*)\]", self.shape)
        return [int(bits or 8) / 8 * math.prod(map(int, re.findall(r"\d+", axes))) for bits, axes in arrays]

    @property
    def bytes(self):
        """The last result of a call to cuBLAS or cuDNN is scratch space."""
        has_scratch = re.search(r'target="__cu(blas|dnn)', self.attributes) and len(self.sizes) > 1
        return sum(self.sizes[:-1] if has_scratch else self.sizes)

    def called(self, key):
        return re.search(rf"{key}=%([\w.-]+)", self.attributes)[1]


class Counts(NamedTuple):
    """Launches and bytes moved, each by a description of the kernel."""

    launches: Counter
    traffic: Counter

    @property
    def exchanged(self):
        """The bytes that enter collectives."""
        return sum(moved for name, moved in self.traffic.items() if name.startswith(_COLLECTIVES)) / 2


def count(text):
    computations, counts = _parsed(text), Counts(Counter(), Counter())
    for name, launches, moved in _kernels(computations, re.search(r"^ENTRY %(\S+)", text, re.M)[1]):
        counts.launches[name] += launches
        counts.traffic[name] += launches * moved
    return counts


def _parsed(text):
    computations = {}
    for name, body in re.findall(r"^(?:ENTRY )?%(\S+) [^\n]*\{\n(.*?)^\}", text, re.M | re.S):
        lines = filter(None, map(_LINE.search, body.splitlines()))
        computations[name] = {
            line["name"]: Instruction(
                line["op"], line["shape"], _NAME.findall(line["operands"]), line["rest"]
            )
            for line in lines
        }
    return computations


def _kernels(computations, name):
    """Yields each kernel's description, its number of launches, and the bytes that one launch moves."""
    computation = computations[name]
    for each in computation.values():
        if each.op == "while":
            known = re.search(r'"known_trip_count":\{"n":"(\d+)"', each.attributes)
            for kernel, launches, moved in _kernels(computations, each.called("body")):
                yield kernel, launches * (int(known[1]) if known else 1), moved
        elif each.op in ("call", "conditional", "async-start"):
            names = [name for name in _NAME.findall(each.attributes) if name in computations]
            branches = (list(_kernels(computations, name)) for name in names)
            yield from max(branches, key=lambda kernels: sum(times * moved for _, times, moved in kernels))
        elif each.op not in _VIEWS and not each.op.endswith("-done"):
            yield _described(each), 1, _moved(computations, computation, each)


def _moved(computations, computation, kernel):
    if kernel.op == "fusion":
        inside = computations[kernel.called("calls")]
        inputs = [name for name, each in inside.items() if each.op == "parameter"]
    else:
        inside = {name: computation[name]._replace(op="parameter", operands=[]) for name in kernel.operands}
        inputs, inside = list(inside), inside | {"kernel": kernel}
    updates = [each for each in inside.values() if each.op == "dynamic-update-slice"]
    untouched = sum(each.bytes - inside[each.operands[1]].bytes for each in updates)
    return sum(_read(inside, name) for name in inputs) + max(kernel.bytes - untouched, 0)


def _read(inside, name):
    def by(user_name, user):
        is_first = user.operands[0] == name
        if user.op == "bitcast":
            return _read(inside, user_name)
        if is_first and user.op == "dynamic-update-slice":
            return 0
        return user.bytes if is_first and user.op in _SLICES else math.inf

    return min(inside[name].bytes, sum(by(*pair) for pair in inside.items() if name in pair[1].operands))


def _described(kernel):
    source = re.search(r'op_name="([^"]*)"', kernel.attributes)
    shape = re.sub(r"\{.*?\}|/\*.*?\*/", "", kernel.shape)
    return f"{kernel.op} {shape[:70]} {'/'.join(source[1].split('/')[-2:]) if source else ''}"
