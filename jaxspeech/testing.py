"""The model contract: the checks that every model must pass. Start with `check_model`."""

import itertools
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array

from jaxspeech.core import capabilities
from jaxspeech.core.capabilities import offers
from jaxspeech.core.keys import Keys
from jaxspeech.core.model import Batch, Emissions, Model, Search
from jaxspeech.core.padded import Padded
from jaxspeech.core.parameters import Parameters, Structure
from jaxspeech.core.policy import Precision, product_dtypes
from jaxspeech.core.term import Term, weighted_loss
from jaxspeech.decode.streaming import CompiledStreamer, StreamBatcher, first_row, joined_rows
from jaxspeech.ops.labels import with_first

__all__ = ["CHECKS", "Contract", "ContractError", "check_model"]

CHECKS = ("padding", "batch_neighbours", "empty_rows", "counts", "product_dtypes", "half_precision")

_SECONDS = (0.61, 0.33, 0.47)
_LABELS = (4, 1, 3)
_BEAM = 3
_STREAM_CUTS = 20
# With one set of weights, an argmax can hide a fault by chance, as when the padding decodes to blanks.
_DECODING_DRAWS = 6
_GRADIENT_DRAWS = 15
_ROUNDING = 1e-4
# A GPU may add in another order each time it runs the same program.
_REPEATED = 1e-6
_HALF_TOLERANCE = {"bf16": 0.1, "f16": 0.02}


class ContractError(AssertionError):
    """Raised when a model fails the contract. The message starts with the name of the failed check."""


class _Outcome(NamedTuple):
    """A model's results on a batch: logits in evaluation mode, and loss terms and gradients in training."""

    logits: Padded
    terms: dict[str, Term]
    gradients: Parameters


def check_model(model: Model, seed: int = 0) -> None:
    """Checks that a model handles padding, batching and half precision correctly, using random audio.

    It runs the training checks named in `CHECKS`, then a check for each optional capability of the model,
    such as streaming or alignment. It raises `ContractError` at the first failure. Use a small model, as it
    is compiled several times.
    """
    contract = Contract(model, seed)
    for name in CHECKS:
        getattr(contract, name)()
    decoding = [capabilities.Transcribes, capabilities.Streams]
    unchecked = decoding if _decode_is_a_stub(contract) else []
    for capability, check in CAPABILITY_CHECKS.items():
        if offers(model, capability) and capability not in unchecked:
            check(contract)


class Contract:
    """Checks a model's training, with random weights. Each name in `CHECKS` is a method of this class."""

    def __init__(self, model: Model, seed: int = 0) -> None:
        self._model, self._seed = model, seed
        generator = np.random.default_rng(seed)
        weights = _random_weights(model, seed, generator)
        tokens = np.delete(np.arange(model.vocabulary_size, dtype=np.int32), getattr(model, "blank", []))
        sizes = [int(seconds * model.sample_rate) for seconds in _SECONDS]
        self._audio = [0.1 * generator.standard_normal(size, np.float32) + 0.01 for size in sizes]
        # Without CMVN's statistics, a constant offset would swamp the features, and all frames be alike.
        self._statistics = model.measure([Padded.from_rows(self._audio)])
        self._parameters = weights | self._statistics
        self._labels = [generator.choice(tokens, size) for size in _LABELS]
        needs = model.needs
        self._others = generator.choice(tokens, (len(_LABELS), needs.other_labels))
        self._taught = [
            generator.standard_normal((size, needs.teacher_width), np.float32) for size in _LABELS
        ]
        self._runs = {precision: jax.jit(self._function(precision)) for precision in _supported()}
        self._run = self._runs["f32"]

    def padding(self) -> None:
        """Checks that results do not change when audio is padded with NaN, and labels with invalid ids."""
        poisoned = _poisoned(self._batch([0, 1, 2]))
        _compare("padding", self._run(self._parameters, poisoned), self._reference, _REPEATED)

    def batch_neighbours(self) -> None:
        """Checks that an utterance's results do not depend on the others in its batch.

        Its logits must be the same when it is run alone. The losses and gradients of a batch's parts must sum
        to those of the whole batch.
        """
        alone = self._run(self._parameters, self._batch([1], padded=False))
        others = self._run(self._parameters, self._batch([2, None, 0]))
        whole, frames = self._reference.logits, int(alone.logits.lengths[0])
        _expect("batch_neighbours", "the number of frames", whole.lengths[1], frames, 0.0)
        _expect(
            "batch_neighbours",
            "the logits",
            whole.values[1, :frames],
            alone.logits.values[0, :frames],
            _ROUNDING,
        )
        summed = jax.tree.map(jnp.add, alone[1:], others[1:])
        _compare("batch_neighbours", _Outcome(whole, *summed), self._reference, _ROUNDING)

    def empty_rows(self) -> None:
        """Checks that zero-length utterances give no output frames, and losses and gradients of zero.

        The counts that normalise the losses must be zero too.
        """
        outcome = self._run(self._parameters, self._batch([None, None, None]))
        found = {"frames": outcome.logits.lengths, "loss": outcome.terms, "gradient": outcome.gradients}
        for name, tree in found.items():
            if any(np.any(np.asarray(leaf) != 0) for leaf in jax.tree.leaves(tree)):
                raise ContractError(f"empty_rows: zero-length rows gave non-zero {name}")

    def hard_rows(self) -> None:
        """Checks that silence, loud noise, very short clips and empty transcripts give finite results.

        `check_model` does not run this check, because a model's own data may never hold such utterances.
        """
        usual = self._batch([0, 1, 2])
        audio, labels = usual.audio, usual.labels
        brief = np.array([1, self._model.sample_rate // 200, self._model.sample_rate // 20], np.int32)
        for name, batch in {
            "silence": replace(usual, audio=audio.with_values(0 * audio.values)),
            "loud noise": replace(usual, audio=audio.with_values((100 * audio.values).clip(-1, 1))),
            "very short clips": replace(usual, audio=Padded(audio.values, 0 * audio.lengths + brief)),
            "empty transcripts": replace(usual, labels=Padded(labels.values, 0 * labels.lengths)),
        }.items():
            logits, *trained = self._run(self._parameters, batch)
            if np.min(logits.lengths) < 0:
                raise ContractError(f"hard_rows: {name} gave a negative number of frames")
            if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves([logits.filled(), trained])):
                raise ContractError(f"hard_rows: {name} gave NaN or infinity")

    def counts(self) -> None:
        """Checks that `model.counts` predicts each loss term's denominator, such as its number of tokens."""
        batch = self._batch([0, 1, 2])
        foretold = Structure(self._model).bind(self._parameters).counts_in_step(batch, self._keys(batch))
        found = {name: int(term.count) for name, term in self._reference.terms.items()}
        if (promised := {name: int(count) for name, count in foretold.items()}) != found:
            raise ContractError(f"counts: `counts` gave {promised}, but the loss has {found}")

    def product_dtypes(self) -> None:
        """Checks that every matrix product, forward and backward, uses the configured compute dtype."""
        for precision, run in self._runs.items():
            program = run.trace(self._parameters, self._batch([0, 1, 2])).jaxpr
            for place, dtypes in product_dtypes(program.jaxpr):
                if dtypes != {jnp.dtype(Precision.parse(precision).default.compute_dtype).name}:
                    found = " and ".join(sorted(dtypes))
                    raise ContractError(f"product_dtypes: under {precision}, {place} is {found}")

    def half_precision(self) -> None:
        """Checks that in half precision the logits, losses and gradients are finite and near float32's."""
        batch, expected = self._batch([0, 1, 2]), self._reference
        for precision in _supported()[1:]:
            check, tolerance = f"half_precision ({precision})", _HALF_TOLERANCE[precision]
            run = self._runs[precision]
            found = run(self._parameters, batch)
            _compare(check, found._replace(gradients=expected.gradients), expected, tolerance)
            norms = (
                _norms(check, "the gradients", run(each, batch).gradients, self._run(each, batch).gradients)
                for each in self._weight_draws(_GRADIENT_DRAWS)
            )
            errors = itertools.starmap(np.divide, norms)
            # A gradient jumps when rounding carries one ReLU across zero. That happens for some weights,
            # whereas a real fault shows for most, so a failure is confirmed on further weights.
            if (first := next(errors)) > tolerance and (median := np.median([first, *errors])) > tolerance:
                raise ContractError(f"{check}: the gradients changed by a median of {median:.1%}")

    @cached_property
    def _reference(self) -> _Outcome:
        outcome: _Outcome = self._run(self._parameters, self._batch([0, 1, 2]))
        if (
            not any(term.count > 0 for term in outcome.terms.values())
            or optax.tree.norm(outcome.gradients) == 0
        ):
            raise ContractError("counts: the model has no loss or no gradient on the test audio")
        return outcome

    def _weight_draws(self, count: int) -> Iterator[Parameters]:
        yield self._parameters
        for seed in range(self._seed + 1, self._seed + count):
            yield _random_weights(self._model, seed, np.random.default_rng(seed)) | self._statistics

    def _batch(self, rows: list[int | None], padded: bool = True) -> Batch:
        """Makes a batch of the test utterances whose indices are in `rows`. None gives an empty row."""

        def pack(sequences: list[np.ndarray]) -> Padded:
            chosen = [sequences[0][:0] if row is None else sequences[row] for row in rows]
            return Padded.from_rows(chosen, len(sequences[0]) * 5 // 4 if padded else None)

        numbers, needs = jnp.array([-1 if row is None else row for row in rows]), self._model.needs
        others = jnp.asarray(self._others)[numbers] if needs.other_labels else None
        teacher = pack(self._taught).values if needs.teacher else None
        return Batch(pack(self._audio), pack(self._labels), numbers, others, teacher)

    def _keys(self, batch: Batch) -> Keys:
        return Keys.derive(self._seed, 0, batch.utterances)

    def _function(self, precision: str) -> Callable[[Parameters, Batch], _Outcome]:
        structure = Structure(self._model, Precision.parse(precision))
        trainable = structure.trainable()

        def run(parameters: Parameters, batch: Batch) -> _Outcome:
            def total(trained: Parameters) -> tuple[Array, dict[str, Term]]:
                model = structure.bind(parameters | trained)
                survey = model.survey(whole := self._batch([0, 1, 2]), self._keys(whole))
                terms = model.loss_in_step(batch, self._keys(batch), jnp.int32(0), survey).terms
                return weighted_loss(terms, dict.fromkeys(terms, jnp.int32(1)), model.loss_weights()), terms

            gradients, terms = jax.grad(total, has_aux=True)({name: parameters[name] for name in trainable})
            return _Outcome(structure.bind(parameters)(batch.audio), terms, gradients)

        return run


def _random_weights(model: Model, seed: int, generator: np.random.Generator) -> Parameters:
    """Returns initial weights plus noise, since all-zero biases would hide leaks from padding."""
    return {
        name: value + 0.05 * generator.standard_normal(value.shape, np.float32)
        for name, value in Structure(model).initialize(seed).items()
    }


def _decode_is_a_stub(contract: Contract) -> bool:
    """Tells whether the model's `decode` fails under jit, as it may in a model meant only for training.

    If so, and the model claims to transcribe, this warns that its searches will not be checked.
    """
    decode = _compiled(contract, lambda model, audio: model.decode(audio).tokens)
    try:
        decode.eval_shape(contract._parameters, contract._batch([0, 1, 2]).audio)
    except Exception as error:
        if offers(contract._model, capabilities.Transcribes):
            warnings.warn(f"searches are not checked, as `decode` fails under jit: {error!r}", stacklevel=3)
        return True
    return False


def _check_encoding(contract: Contract) -> None:
    def states(model: Any, batch: Batch) -> dict[str, Padded]:
        final, by_layer = model.encoder_states(batch.audio)
        return {"final states": final, "layers' states": final.with_values(jnp.moveaxis(by_layer, 0, 2))}

    _same_in_any_batch(contract, "encode", states)


def _check_packing(contract: Contract) -> None:
    batch = _poisoned(contract._batch([2, None, 0, 1]))

    def states(model: Any, audio: Padded) -> tuple[Array, Array]:
        whole = model.encoder_states(audio).final
        model.pack_into(sum(map(model.most_frames, batch.audio.lengths.tolist())))
        return model.encoder_states(audio).final.filled(), whole.filled()

    packed, whole = _compiled(contract, states)(contract._parameters, batch.audio)
    _expect("packing", "the final states", packed, whole, _ROUNDING)


def _check_searches(contract: Contract) -> None:
    def results(model: Model, batch: Batch) -> dict[str, Padded]:
        found = _by_token("`decode`", model.decode(batch.audio))
        for method in model.search_methods:
            search = Search(method, None if method == "greedy" else _BEAM, _hotwords(contract))
            found |= _by_token(f"search {method!r}", model.search(batch.audio, search))
        return found

    _same_in_any_batch(contract, "transcribe", results)


def _check_cache(contract: Contract) -> None:
    def logits(model: Any, batch: Batch) -> tuple[Array, Array]:
        frames, before = model.encoder_states(batch.audio).final, with_first(batch.labels, model.start)
        step, cache = model.cached_decoder(frames, 1, size := before.values.shape[1])
        inputs = (before.filled().T, jnp.arange(size))
        _, cached = jax.lax.scan(lambda cache, each: step(*each, cache)[::-1], cache, inputs)
        uncached = model.next_logits(frames, batch.labels, None)
        return before.with_values(cached.swapaxes(0, 1)).filled(), before.with_values(uncached).filled()

    cached, uncached = _compiled(contract, logits)(contract._parameters, contract._batch([0, 1, 2]))
    _expect("cached_decoder", "the logits", cached, uncached, _ROUNDING)


def _check_frame_scores(contract: Contract) -> None:
    _same_in_any_batch(contract, "frames", lambda model, batch: {"logits": model.frame_logits(batch.audio)})


def _check_alignment(contract: Contract) -> None:
    _same_in_any_batch(
        contract, "align", lambda model, batch: _by_token("`align`", model.align(batch.audio, batch.labels))
    )


def _check_streaming(contract: Contract) -> None:
    """Checks that streams give the offline tokens, whatever the chunk sizes, padding and other streams.

    Each batch holds streams at different positions, one of which hears only NaN.
    """
    model: Any = contract._model
    streamer, hotwords = model.streamer(), _hotwords(contract)
    compiled = CompiledStreamer(Structure(model), hotwords, batch_sizes=(4,), padding=np.nan)
    search = _compiled(contract, lambda model, audio: model.search(audio, Search(hotwords=hotwords)))
    generator, longest = np.random.default_rng(contract._seed), streamer.span + 7 * streamer.stride // 2
    for weights in contract._weight_draws(_DECODING_DRAWS):
        sizes = (longest, longest, streamer.span // 2)
        clips = [0.1 * generator.standard_normal(size, np.float32) for size in sizes]
        streams = _streamed(StreamBatcher(compiled, weights), [*clips, np.nan * clips[0]], generator)
        for samples, streamed in zip(clips, streams, strict=False):
            offline = first_row(search(weights, Padded.from_rows([samples], longest)))
            for name, expected in vars(offline).items():
                _expect_alike("stream", f"`{name}`", getattr(streamed, name), expected)


def _streamed(
    batcher: StreamBatcher, clips: list[np.ndarray], generator: np.random.Generator
) -> list[Emissions]:
    """Decodes `clips` as streams side by side. The first arrives whole, and the others in random pieces."""
    buffers, cuts = [batcher.open() for _ in clips], generator.random((len(clips), _STREAM_CUTS))
    cuts[0] = 1
    pieces = [
        np.split(clip, np.sort(at * len(clip)).astype(int)) for clip, at in zip(clips, cuts, strict=True)
    ]
    for turn in range(_STREAM_CUTS + 1):
        for buffer, own in zip(buffers, pieces, strict=True):
            buffer.add(own[turn], last=turn == _STREAM_CUTS)
        batcher.advance(buffers)
    return [joined_rows(buffer.decoded) for buffer in buffers]


CAPABILITY_CHECKS: dict[Any, Callable[[Contract], None]] = {
    capabilities.Encodes: _check_encoding,
    capabilities.PacksFrames: _check_packing,
    capabilities.Transcribes: _check_searches,
    capabilities.DecodesWithCache: _check_cache,
    capabilities.ScoresFrames: _check_frame_scores,
    capabilities.Aligns: _check_alignment,
    capabilities.Streams: _check_streaming,
}


def _same_in_any_batch(
    contract: Contract, check: str, function: Callable[[Any, Batch], dict[str, Padded]]
) -> list[dict[str, np.ndarray]]:
    """Checks that `function(model, batch)` gives an utterance the same results in any batch or padding.

    `check` names the check in errors. Returns each test utterance's unpadded results, for each of several
    sets of random weights.
    """
    compiled, clean = _compiled(contract, function), contract._batch([0, 1, 2])

    def rows(weights: Parameters, batch: Batch) -> dict[int, dict[str, np.ndarray]]:
        results = jax.device_get(compiled(weights, batch))
        return {
            number: {name: result.values[row, : result.lengths[row]] for name, result in results.items()}
            for row, number in enumerate(batch.utterances.tolist())
            if number >= 0
        }

    variants = {
        "with NaN in the padding": _poisoned(clean),
        "for a row alone": contract._batch([1], padded=False),
        "among other neighbours": contract._batch([2, None, 0]),
    }
    checked: list[dict[str, np.ndarray]] = []
    for weights in contract._weight_draws(_DECODING_DRAWS):
        checked += (expected := rows(weights, clean)).values()
        for cause, batch in variants.items():
            for number, found in rows(weights, batch).items():
                for name, values in found.items():
                    _expect_alike(check, f"the {name} {cause}", values, expected[number][name])
    return checked


def _compiled(contract: Contract, function: Callable[..., Any]) -> Any:
    structure = Structure(contract._model)
    return jax.jit(lambda weights, *arguments: function(structure.bind(weights), *arguments))


def _by_token(source: str, emissions: Emissions) -> dict[str, Padded]:
    fields = {"tokens": emissions.tokens.values, "confidences": emissions.confidences}
    fields |= {"starts": emissions.starts, "ends": emissions.ends}
    found = {f"{name} of {source}": emissions.tokens.with_values(values) for name, values in fields.items()}
    return found | {f"finiteness of {source}": _by_row(emissions.finite)}


def _by_row(values: Array) -> Padded:
    return Padded(values[:, None], jnp.ones(len(values), jnp.int32))


def _hotwords(contract: Contract) -> Array | None:
    return jnp.asarray(contract._labels[0][None, :2]) if contract._model.takes_hotwords else None


def _poisoned(batch: Batch) -> Batch:
    """Returns the batch with its padding corrupted: NaN in float arrays, and an invalid id in labels."""
    audio, labels = batch.audio, batch.labels
    return replace(
        batch,
        audio=audio.with_values(audio.filled(np.nan)),
        labels=labels.with_values(labels.filled(10**6)),
        teacher=None if batch.teacher is None else labels.with_values(batch.teacher).filled(np.nan),
    )


def _expect_alike(check: str, what: str, found: Any, expected: Any) -> None:
    for ours, wanted in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        if ours.shape != wanted.shape:
            raise ContractError(f"{check}: {what} changed shape from {wanted.shape} to {ours.shape}")
        _expect(check, what, ours, wanted, _ROUNDING if wanted.dtype.kind == "f" else 0.0)


def _supported() -> tuple[str, ...]:
    return ("f32", "bf16") if jax.default_backend() == "tpu" else ("f32", "bf16", "f16")


def _compare(check: str, found: _Outcome, expected: _Outcome, tolerance: float) -> None:
    _expect(check, "the logits", found.logits.filled(), expected.logits.filled(), tolerance)
    for name, term in expected.terms.items():
        _expect(check, f"the {name} loss", found.terms[name].total, term.total, tolerance)
        _expect(check, f"the {name} count", found.terms[name].count, term.count, 0.0)
    _expect(check, "the gradients", found.gradients, expected.gradients, tolerance)


def _expect(check: str, what: str, found: Any, expected: Any, tolerance: float) -> None:
    error, size = _norms(check, what, found, expected)
    if error > tolerance * size:
        raise ContractError(f"{check}: {what} changed by {error:.3g}, against a norm of {size:.3g}")


def _norms(check: str, what: str, found: Any, expected: Any) -> tuple[Any, Any]:
    """Returns the L2 norms of `found - expected` and of `expected`, each over all the leaves of the pytree.

    If a value is not finite, it raises a `ContractError` that names `check` and `what`.
    """
    found, expected = (
        np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)], dtype=float)
        for tree in (found, expected)
    )
    if not (np.isfinite(found).all() and np.isfinite(expected).all()):
        raise ContractError(f"{check}: NaN or infinity in {what}")
    return np.linalg.norm(found - expected), np.linalg.norm(expected)
