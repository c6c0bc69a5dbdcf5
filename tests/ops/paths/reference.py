"""Two references that share no code with the ops: every path listed, and textbook recursions in float64."""

import itertools
from collections import defaultdict

import numpy as np
from scipy.special import logsumexp


def weight_of(units, arcs, finals):
    """The summed weight of the acceptor's paths that spell these units."""
    mass = {0: 1.0}
    for unit in units:
        following = defaultdict(float)
        for source, target, spelt, weight in arcs:
            if spelt == unit:
                following[target] += mass.get(source, 0) * np.exp(weight)
        mass = following
    return sum(mass.get(state, 0) * np.exp(weight) for state, weight in finals.items())


def by_brute_force(scores, weight, blank):
    """The total and each frame's occupancy, where `weight` takes a unit sequence."""
    total, occupancy, frames = 0.0, np.zeros(scores.shape), np.arange(len(scores))
    for path in itertools.product(range(scores.shape[1]), repeat=len(scores)):
        units = tuple(unit for unit, _ in itertools.groupby(path) if unit != blank)
        mass = weight(units) * np.exp(scores[frames, list(path)].sum(dtype=float))
        total += mass
        occupancy[frames, list(path)] += mass
    return (np.log(total), occupancy / total) if total else (-np.inf, occupancy)


def in_float64(scores, arcs, finals, blank):
    """The CTC topology composed with the acceptor in full, as states of (state, the frame's unit)."""
    states = sorted({(0, blank)} | {(arc[1], unit) for arc in arcs for unit in (arc[2], blank)})
    number, moves = {state: index for index, state in enumerate(states)}, np.zeros((len(states),) * 2)
    leaving = defaultdict(list)
    for source, *rest in arcs:
        leaving[source].append(rest)
    for (state, unit), index in number.items():
        moves[index, index] = moves[index, number[state, blank]] = 1
        for target, spelt, weight in leaving[state]:
            moves[index, number[target, spelt]] += np.exp(weight) * (spelt != unit)
    units, (sources, targets) = np.array([unit for _, unit in states]), moves.nonzero()
    weights, emitted = np.log(moves[sources, targets]), scores[:, units].astype(float)

    def step(values, origins, ends):
        result = np.full(len(states), -np.inf)
        np.logaddexp.at(result, ends, values[origins] + weights)
        return result

    alphas = [np.where(np.arange(len(states)) == number[0, blank], 0, -np.inf)]
    betas = [np.array([finals.get(state, -np.inf) for state, _ in states])]
    for early, late in zip(emitted, emitted[::-1], strict=True):
        alphas.append(step(alphas[-1], sources, targets) + early)
        betas.append(step(betas[-1] + late, targets, sources))
    total = logsumexp(alphas[-1] + betas[0])
    posteriors = np.exp(np.array(alphas[1:]) + np.array(betas[-2::-1]) - total)
    return total, posteriors @ np.eye(scores.shape[1])[units]


def bigram_arcs(log_probabilities, blank):
    """State 0 is the start, and state `1 + u` follows unit `u`."""
    units = range(len(log_probabilities))
    state = {unit: 0 if unit == blank else 1 + unit for unit in units}
    arcs = [(state[a], state[b], b, log_probabilities[a, b]) for a in units for b in units if b != blank]
    return arcs, {state[unit]: log_probabilities[unit, blank] for unit in units}


def expansions(slots):
    """Each unit sequence of `(spellings, optional)` slots, with its weight."""
    weights = defaultdict(float)
    options = [
        [(tuple(each), (0.5 if optional else 1) / len(spellings)) for each in spellings]
        + [((), 0.5)] * optional
        for spellings, optional in slots
    ]
    for chosen in itertools.product(*options):
        weights[sum((units for units, _ in chosen), ())] += np.prod([weight for _, weight in chosen])
    return weights
