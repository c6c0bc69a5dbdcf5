"""The peer for LF-MMI, on Python 3.9 and a CPU. It is given its features, and its graphs ready made."""

import math
from pathlib import Path
from typing import Any

import k2
import numpy as np
import torch

from benchmarks.workload import CLIP_NORM, LEARNING_RATE, SILENCE, Side, Workload

_BEAM, _NO_BEAM = 10.0, 1e5


def _acceptor(arcs: list[tuple[int, int, int, float]], finals: dict[int, float]) -> Any:
    last = 1 + max(arc[1] for arc in arcs)
    lines = sorted([*arcs, *((state, last, -1, weight) for state, weight in finals.items())])
    return k2.arc_sort(k2.Fsa.from_str("".join("{} {} {} {}\n".format(*line) for line in lines) + str(last)))


def _transcript(words: list[list[list[int]]]) -> Any:
    half, arcs, end = math.log(0.5), [], 0
    for spellings in words:
        arcs.append((end, end + 1, SILENCE, 0.0))
        starts, used, end = (end, end + 1), end + 1, end + 2 + sum(len(units) - 1 for units in spellings)
        for units in spellings:
            states = [*range(used + 1, used + len(units)), end]
            arcs += [(start, states[0], units[0], half - math.log(len(spellings))) for start in starts]
            arcs += [(states[at - 1], states[at], units[at], 0.0) for at in range(1, len(units))]
            used += len(units) - 1
    return _acceptor([*arcs, (end, end + 1, SILENCE, 0.0)], {end: half, end + 1: half})


class _Network(torch.nn.Module):
    def __init__(self, weights: dict[str, Any], dropout: float) -> None:
        super().__init__()
        self.delays = torch.nn.ModuleList(
            torch.nn.Conv1d(inputs, 500, 3, stride, 1) for inputs, stride in ((80, 1), (500, 1), (500, 3))
        )
        self.lstms = torch.nn.ModuleList(torch.nn.LSTM(500, 500) for _ in range(5))
        self.head, self.dropout = torch.nn.Linear(500, len(weights["head.bias"])), torch.nn.Dropout(dropout)
        state = {"head.weight": weights["head.kernel"].T, "head.bias": weights["head.bias"]}
        for index in range(3):
            state[f"delays.{index}.weight"] = (
                weights[f"delays.{index}.kernel"].reshape(3, -1, 500).permute(2, 1, 0)
            )
            state[f"delays.{index}.bias"] = weights[f"delays.{index}.bias"]
        for index, lstm in enumerate(self.lstms):
            state[f"lstms.{index}.weight_ih_l0"] = weights["blocks.lstms.0.input.kernel"][index].T
            state[f"lstms.{index}.weight_hh_l0"] = weights["blocks.lstms.0.recurrent.kernel"][index].T
            state[f"lstms.{index}.bias_ih_l0"] = weights["blocks.lstms.0.input.bias"][index]
            state[f"lstms.{index}.bias_hh_l0"] = torch.zeros_like(lstm.bias_hh_l0.requires_grad_(False))
        self.load_state_dict(state)

    def forward(self, stream: Any) -> Any:
        for delay in self.delays:
            stream = torch.nn.functional.layer_norm(delay(stream.mT).relu().mT, [500])
        stream = stream.transpose(0, 1)
        for lstm in self.lstms:
            stream = stream + self.dropout(torch.nn.functional.layer_norm(lstm(stream)[0], [500]))
        return self.head(stream).transpose(0, 1)


def prepare(work: Workload) -> Side:
    described = (f"k2 {k2.__dev_version__}, torch {torch.__version__}", "cpu", int)
    weights = {name: torch.tensor(value) for name, value in np.load(Path(work.source) / "peer.npz").items()}
    table, units = weights["bigram.logits"].log_softmax(1).tolist(), range(work.units)
    bigram = _acceptor(
        [(a, b, b, table[a][b]) for a in units for b in units[1:]], {a: table[a][0] for a in units}
    )

    def with_topology(acceptor: Any) -> Any:
        acceptor = k2.arc_sort(acceptor)
        acceptor.aux_labels = acceptor.labels.clone()
        return k2.arc_sort(k2.connect(k2.compose(k2.arc_sort(k2.ctc_topo(work.units - 1)), acceptor)))

    spelt = [k2.connect(k2.intersect(_transcript(words), bigram)) for words in work.transcripts()]
    numerators = k2.create_fsa_vec(list(map(with_topology, spelt)))
    denominators = k2.create_fsa_vec([with_topology(bigram)] * work.rows)
    segments = torch.tensor([[row, 0, work.frames] for row in range(work.rows)], dtype=torch.int32)
    tokens = sum(len(spellings[0]) for words in work.transcripts() for spellings in words)

    def loss_of(scores: Any) -> Any:
        dense = k2.DenseFsaVec(scores.log_softmax(-1), segments)
        everything, wanted = (
            k2.intersect_dense(graphs, dense, _BEAM if work.dropout else _NO_BEAM)
            .get_tot_scores(True, True)
            .sum()
            for graphs in (denominators, numerators)
        )
        return everything - wanted

    scores = torch.tensor(work.scores(), requires_grad=True)

    def forward() -> np.ndarray:
        (gradient,) = torch.autograd.grad(loss := loss_of(scores), scores)
        return np.append(loss.item(), [] if work.dropout else gradient)

    if work.task == "forward":
        return Side(*described, forward)
    network, features = _Network(weights, work.dropout), weights["features"][: work.rows]
    optimizer = torch.optim.AdamW(network.parameters(), LEARNING_RATE, betas=(0.9, 0.98), foreach=True)

    def step() -> np.ndarray:
        (loss := loss_of(network(features)) / tokens).backward()
        norm = torch.nn.utils.clip_grad_norm_(network.parameters(), CLIP_NORM)
        optimizer.step()
        optimizer.zero_grad()
        return np.array([loss.item(), norm.item()])

    return Side(*described, step)
