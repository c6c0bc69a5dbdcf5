"""Our padded batch against FunASR on each utterance alone, as its own results depend on the padding."""

from collections import defaultdict
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import jax
import numpy as np
import pytest

from jaxspeech import Batch, Keys, Padded, fold
from jaxspeech.core.term import weighted_loss
from jaxspeech.data.audio import read_audio
from jaxspeech.models.zoo import open_model
from tests.models.funasr.folders import CONFIGS, build, save

torch = pytest.importorskip("torch")
funasr = pytest.importorskip("funasr")

TOLERANCE = 1e-4
LABELS = [[3, 4, 4, 8, 9, 10], [5, 11, 6]]
HOTWORDS = [[8, 9], [5, 6, 7]]
SEACO_LABELS = [[13, 13, 13, 8, 9, 13], [13, 13, 13]]
THEIR_TERMS = {
    "criterion_seaco": ["seaco"],
    "criterion_att": ["attention"],
    "ctc": ["ctc"],
    "criterion_pre": ["length", "timestamps"],
}


def assert_near(found, expected, what=""):
    found, expected = np.asarray(found, float), np.asarray(expected, float)
    assert found.shape == expected.shape, what
    error = np.linalg.norm(found - expected) / max(np.linalg.norm(expected), 1e-30)
    print(f"{what}: {error:.1e}")
    assert error < TOLERANCE, what


def fire_the_last_token(patch):
    """FunASR drops it when the rescaled sum lands a rounding error under the number of labels."""

    def nudged(exact, hidden, alphas, *rest):
        return exact(hidden, alphas + 1e-5 * (torch.arange(alphas.shape[1]) == alphas.shape[1] - 1), *rest)

    for module in (funasr.models.paraformer.cif_predictor, funasr.models.bicif_paraformer.cif_predictor):
        for name in {"cif", "cif_v1"} & vars(module).keys():
            patch.setattr(module, name, partial(nudged, getattr(module, name)))


def run_theirs(model, features, labels, order, patch):
    """In training mode, which its chunk masks need, but with BatchNorm's stored statistics."""
    seen, hooks = defaultdict(list), []
    for name, module in model.train().named_modules():
        if isinstance(module, torch.nn.BatchNorm1d):
            module.eval()
        hooks.append(module.register_forward_hook(lambda _, __, output, name=name: seen[name].append(output)))
    patch.setattr(torch, "randperm", lambda count, **_: torch.tensor(np.argsort(order[: int(count)])))
    hotwords = [*HOTWORDS, [1]]
    more = {
        "hotword_pad": torch.tensor([word + [0] * (3 - len(word)) for word in hotwords]),
        "hotword_lengths": torch.tensor(list(map(len, hotwords))),
        "seaco_label_pad": torch.tensor([SEACO_LABELS[LABELS.index(labels)]] * 2),
    }
    # Twice in one batch, because the contextual model cannot take a batch of one.
    twice = features.repeat(2, 1, 1), torch.tensor([features.shape[1]] * 2)
    loss, _, _ = model(*twice, torch.tensor([labels] * 2), torch.tensor([len(labels)] * 2), **more)
    for hook in hooks:
        hook.remove()
    terms = {
        name: term
        for module, names in THEIR_TERMS.items()
        for name, term in zip(names, seen[module], strict=False)
    }
    if "seaco" in terms:  # FunASR computes the length loss, and drops it.
        del terms["length"]
    return SimpleNamespace(loss=loss.item(), terms=terms, seen=seen)


# CI has time for the hybrid, and for two Paraformers that are the plain one with more parts.
@pytest.fixture(
    scope="module",
    params=[
        pytest.param(
            name,
            marks=pytest.mark.long
            if name in ("paraformer", "transformer", "aishell", "bicif", "streaming")
            else (),
        )
        for name in CONFIGS
    ],
)
def case(request, speech, tmp_path_factory):
    config, root = CONFIGS[request.param], tmp_path_factory.mktemp(request.param)
    theirs = build(config)
    bundle = open_model(str(save(root / "model", config, theirs.state_dict())))
    if bundle.family.name == "paraformer" and (seaco := bundle.config.seaco).enabled:
        as_theirs = replace(seaco, decoder_weight=config["model_conf"]["seaco_weight"])
        bundle = replace(bundle, config=replace(bundle.config, seaco=as_theirs))
    paths = sorted(speech.glob("an4/audio/*/*.flac"))[:2]
    audio = [
        read_audio(path, 16000)[2000 : 2000 + size] for path, size in zip(paths, (13000, 9900), strict=True)
    ]
    labels = Padded.from_rows([np.array(row, np.int32) for row in LABELS], 8)
    batch, structure = (
        Batch(Padded.from_rows(audio, 15000), labels, np.arange(2, dtype=np.int32)),
        bundle.structure(),
    )
    keys, hybrid = Keys.derive(0, 0, batch.utterances), bundle.family.name == "hybrid"
    hotwords = Padded.from_rows([np.array(word, np.int32) for word in HOTWORDS]).filled(-1)

    def ours(parameters):
        model = structure.bind(parameters)
        terms = (model.loss(batch, keys) if hybrid else model.loss(batch, keys, hotwords)).terms
        return weighted_loss(terms, model.counts(batch), model.loss_weights()), terms

    def stages(parameters):
        model = structure.bind(parameters)
        found = {"features": model.frontend(jax.tree.map(jax.numpy.asarray, batch.audio), None)}
        if hybrid:
            frames, logits = model.encode(batch.audio, None)
            return found | {
                "encoder": frames,
                "ctc": logits,
                "logits": model.next_logits(frames, labels, None),
            }
        encoded = model.encode(batch.audio, None)
        logits = model.label(encoded, encoded.alphas.shape[1], hotwords)
        return found | {"encoder": encoded.frames, "alphas": encoded.alphas, "logits": logits}

    gradients, terms = jax.jit(jax.grad(ours, has_aux=True))(bundle.parameters)
    frontend = funasr.frontends.wav_frontend.WavFrontend(
        str(root / "model/am.mvn"), **config["frontend_conf"]
    )
    features = [frontend(torch.tensor(clip)[None], torch.tensor([len(clip)]))[0] for clip in audio]
    orders = np.asarray(fold(keys, "glances").uniform((9,)))
    with pytest.MonkeyPatch.context() as patch:
        fire_the_last_token(patch)
        runs = [run_theirs(theirs, *row, patch) for row in zip(features, LABELS, orders, strict=True)]
    return SimpleNamespace(
        config=config,
        root=root,
        theirs=theirs.eval(),
        bundle=bundle,
        batch=batch,
        features=features,
        runs=runs,
        terms=terms,
        gradients=gradients,
        stages=jax.device_get(jax.jit(stages)(bundle.parameters)),
        hybrid=hybrid,
    )


def real(padded, row):
    return padded.values[row, : padded.lengths[row]]


def divisor(case, name, labels):
    settings = case.config["model_conf"]
    if name == "seaco":
        return len(labels)
    by_token = settings.get("length_normalized_loss") and name != "ctc"
    return len(labels) + settings.get("predictor_bias", 1) if by_token else 1


def over_the_batch(case, name):
    counts = [divisor(case, name, labels) for labels in LABELS]
    return sum(count * run.terms[name] for count, run in zip(counts, case.runs, strict=True)) / sum(counts)


@torch.no_grad()
def test_features_encoder_alphas_and_logits(case):
    for row, (features, run) in enumerate(zip(case.features, case.runs, strict=True)):
        assert_near(real(case.stages["features"], row), features[0], "features")
        frames, lengths = case.theirs.encode(features.clone(), torch.tensor([features.shape[1]]))[:2]
        chunks = getattr(case.theirs.encoder, "overlap_chunk_cls", None)
        plain = chunks.remove_chunk(frames, lengths, None)[0] if chunks else frames
        assert_near(real(case.stages["encoder"], row), plain[0], "encoder")
        if case.hybrid:
            assert_near(real(case.stages["ctc"], row), run.seen["ctc.ctc_lo"][0][0], "CTC logits")
            assert_near(
                case.stages["logits"][row, : len(LABELS[row]) + 1], run.seen["decoder"][0][0][0], "logits"
            )
            continue
        vectors, count, alphas, *_ = case.theirs.calc_predictor(frames, lengths)
        alphas = (
            chunks.remove_chunk(alphas[:, :-1, None], lengths, None)[0][..., 0] if chunks else alphas[:, :-1]
        )
        assert_near(case.stages["alphas"][row, : plain.shape[1]], alphas[0], "alphas")
        more = {"hw_list": [*HOTWORDS, [1]]} if case.bundle.config.hotwords.enabled else {}
        expected = case.theirs.cal_decoder_with_predictor(frames, lengths, vectors, count.long(), **more)[0]
        if case.bundle.config.seaco.enabled:
            expected = case.theirs._seaco_decode_with_ASF(
                frames, lengths, vectors, count.long(), [*HOTWORDS, [1]]
            )
        assert_near(jax.nn.log_softmax(real(case.stages["logits"], row)), expected[0], "logits")


def test_each_loss_term_and_their_weights_with_glancing(case):
    weights = case.bundle.structure().model.loss_weights()
    for run in case.runs:
        assert_near(sum(weights[name] * term.item() for name, term in run.terms.items()), run.loss, "loss")
    assert case.terms.keys() == case.runs[0].terms.keys()
    for name, term in case.terms.items():
        assert term.count == sum(divisor(case, name, labels) for labels in LABELS)
        assert_near(term.mean(), over_the_batch(case, name).item(), name)


def test_gradients(case):
    """FunASR's go through the importer, less what that makes of zeros."""
    weights, parameters = case.bundle.structure().model.loss_weights(), dict(case.theirs.named_parameters())
    sum(weight * over_the_batch(case, name) for name, weight in weights.items()).backward()
    zeros = {name: torch.zeros_like(tensor) for name, tensor in case.theirs.state_dict().items()}
    # An LSTM's two biases have one gradient, and the importer adds them.
    theirs = {
        name: each.grad
        for name, each in parameters.items()
        if each.grad is not None and "bias_hh" not in name
    }
    moved, still = (
        open_model(str(save(case.root / name, case.config, state))).parameters
        for name, state in (("moved", zeros | theirs), ("still", zeros))
    )
    trainable = sorted(case.bundle.structure().trainable())
    for part in {name.partition(".")[0] for name in trainable}:
        names = [name for name in trainable if name.startswith(f"{part}.")]
        found = np.concatenate([np.ravel(case.gradients[name]) for name in names])
        assert_near(
            found,
            np.concatenate([np.ravel(moved[name] - still[name]) for name in names]),
            f"gradient of {part}",
        )
