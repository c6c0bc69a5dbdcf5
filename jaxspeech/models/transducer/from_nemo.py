"""Reads NeMo's FastConformer models from `.nemo` files."""

import re
from contextlib import closing
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from jaxspeech.core.errors import InputError, located
from jaxspeech.io.files import folder_names
from jaxspeech.io.limits import DEEPEST_NESTING
from jaxspeech.io.settings import dump_settings, parse_foreign_settings, parse_settings
from jaxspeech.io.weights.mapping import Tensors
from jaxspeech.io.weights.nemo_archive import CONFIG_MEMBER, NEMO_SUFFIX, NemoArchive, only_nemo_file
from jaxspeech.models.family import Described, Imported
from jaxspeech.models.transducer.config import TransducerConfig
from jaxspeech.models.transducer.nemo_settings import (
    AuxiliaryCtc,
    Decoding,
    Encoder,
    NemoConfig,
    TdtLoss,
)
from jaxspeech.models.transducer.weights import from_tensors
from jaxspeech.text import parakeet_vocabulary

_CTC, _TRANSDUCER, _HYBRID = "EncDecCTCModelBPE", "EncDecRNNTBPEModel", "EncDecHybridRNNTCTCBPEModel"
_PART_CLASSES = {
    "preprocessor": ("AudioToMelSpectrogramPreprocessor",),
    "encoder": ("ConformerEncoder",),
    "decoder": ("RNNTDecoder", "ConvASRDecoder"),
    "joint": ("RNNTJoint", "SampledRNNTJoint"),
}
# These turn the names of NeMo's tensors into transformers'.
_RENAMINGS = {
    r"^encoder\.pre_encode\.conv\.": "encoder.subsampling.layers.",
    r"^encoder\.pre_encode\.out\.": "encoder.subsampling.linear.",
    r"\.linear_([qkv]|o)(?:ut)?\.": r".\1_proj.",
    r"\.linear_pos\.": ".relative_k_proj.",
    r"\.pos_bias_": ".bias_",
    r"\.batch_norm\.": ".norm.",
    r"^decoder\.prediction\.embed\.": "decoder.embedding.",
    r"^decoder\.prediction\.dec_rnn\.": "decoder.",
    r"^joint\.enc\.": "encoder_projector.",
    r"^joint\.pred\.": "decoder.decoder_projector.",
    r"^joint\.joint_net\.[12]\.": "joint.head.",
    r"^(?:ctc_)?decoder\.decoder_layers\.0\.": "ctc_head.",
}
# The window and the mel filters follow from the settings.
_COMPUTED = ("preprocessor.featurizer.window", "preprocessor.featurizer.fb")
_EMBEDDING = "decoder.embedding.weight"


def describe_nemo(path: Path) -> Described | None:
    """Reads the settings of a `.nemo` file, or of the one in a folder. Any other `path` gives None."""
    if path.is_dir() and (name := only_nemo_file(path, folder_names(path))):
        path = path / name
    if path.suffix != NEMO_SUFFIX or path.is_dir():
        return None
    archive = NemoArchive(path)
    written = archive.config()
    with located(path / CONFIG_MEMBER):
        kind = _model_class(written)
        theirs = parse_foreign_settings(NemoConfig, _resolved(written, written))
        config = parse_settings(TransducerConfig, _values(theirs, kind))
    pieces = archive.small_member(PurePosixPath(theirs.tokenizer.model_path.removeprefix("nemo:")).name)
    with located(path):
        tokenizer = parakeet_vocabulary.from_nemo(pieces)

    def read() -> Imported:
        with closing(archive):
            tensors = _renamed(archive.tensors())
        if (table := tensors.get(_EMBEDDING)) is not None and table.ndim == 2:
            # NeMo starts its prediction network from zeros, whether or not the blank has an embedding.
            labels = table[:-1] if len(table) == len(tokenizer) else table
            tensors[_EMBEDDING] = np.pad(labels, ((0, 1), (0, 0)))
        return Imported(config, tokenizer, from_tensors(path, config, tensors))

    return Described(config, len(tokenizer), read)


def _model_class(written: dict[str, Any]) -> str:
    """Returns the name of the model's class, after checking it and the classes of its parts."""
    kind = _checked_class("target", written.get("target"), (_CTC, _TRANSDUCER, _HYBRID))
    for part, known in _PART_CLASSES.items():
        if isinstance(section := written.get(part), dict) and "_target_" in section:
            _checked_class(f"{part}._target_", section["_target_"], known)
    return kind


def _checked_class(key: str, dotted: object, known: tuple[str, ...]) -> str:
    if (name := str(dotted).rpartition(".")[2]) not in known:
        raise InputError(f"{key} is NeMo's {name[:100]!r}, but jaxspeech reads only {', '.join(known)}")
    return name


def _resolved(value: Any, root: dict[str, Any]) -> Any:
    """Replaces each `${dotted.key}` in `value` with that key's value. One that names nothing is kept."""
    if isinstance(value, dict):
        return {key: _resolved(inner, root) for key, inner in value.items()}
    if isinstance(value, list):
        return [_resolved(inner, root) for inner in value]
    for _ in range(DEEPEST_NESTING):
        # The file holds only the `model` section of the config in which the references were written.
        if not (named := isinstance(value, str) and re.fullmatch(r"\$\{(?:model\.)?([\w.]{1,200})\}", value)):
            break
        found: Any = root
        for key in named[1].split("."):
            if not isinstance(found, dict) or key not in found:
                return value
            found = found[key]
        value = found
    return value


def _values(theirs: NemoConfig, kind: str) -> dict[str, Any]:
    values: dict[str, Any] = {
        "fbank": dump_settings(theirs.preprocessor.fbank()),
        "cmvn": "standard" if theirs.preprocessor.normalize == "per_feature" else "none",
        "encoder": _encoder(theirs.encoder),
        "streaming": dump_settings(theirs.encoder.chunks()),
    }
    if theirs.encoder.chunks().enabled and values["cmvn"] != "none":
        raise InputError("preprocessor.normalize is 'per_feature', which a cache-aware model cannot stream")
    if kind == _HYBRID:
        values["ctc_weight"] = (theirs.aux_ctc or AuxiliaryCtc()).ctc_loss_weight
    return values | ({"head": "ctc"} if kind == _CTC else _transducer(theirs))


def _encoder(encoder: Encoder) -> dict[str, Any]:
    channels = encoder.subsampling_conv_channels
    return {
        "subsampling": encoder.subsampling_factor,
        "subsampling_channels": encoder.d_model if channels == -1 else channels,
        "scale_input": encoder.xscaling,
        "width": encoder.d_model,
        "layers": encoder.n_layers,
        "heads": encoder.n_heads,
        "hidden": encoder.d_model * encoder.ff_expansion_factor,
        "taps": encoder.conv_kernel_size,
        "bias": encoder.use_bias,
        "convolution_bias": encoder.use_bias,
        "convolution_norm": "layer" if encoder.conv_norm_type == "layer_norm" else "frozen_batch",
        "dropout": encoder.dropout,
        "attention_dropout": encoder.dropout_att,
    }


def _transducer(theirs: NemoConfig) -> dict[str, Any]:
    prednet, decoding = theirs.decoder.prednet, theirs.decoding or Decoding()
    values: dict[str, Any] = {
        "head": "rnnt",
        "predictor": {
            "width": prednet.pred_hidden,
            "layers": prednet.pred_rnn_layers,
            "dropout": prednet.dropout,
        },
        "joint": {"width": theirs.joint.jointnet.joint_hidden},
    }
    if most := decoding.greedy.max_symbols or decoding.greedy.max_symbols_per_step:
        values["search"] = {"labels_per_frame": most}
    if not (extra := theirs.joint.num_extra_outputs):
        return values
    loss = (theirs.loss and theirs.loss.tdt_kwargs) or TdtLoss()
    if len(durations := loss.durations or decoding.durations or ()) != extra:
        raise InputError(
            f"joint.num_extra_outputs is {extra}, but there are {len(durations)} TDT durations; "
            "multi-blank transducers are not supported"
        )
    return values | {"head": "tdt", "tdt": {"durations": durations, "sigma": loss.sigma}}


def _renamed(tensors: Tensors) -> Tensors:
    renamed = {}
    for name, tensor in tensors.items():
        for pattern, replacement in _RENAMINGS.items():
            name = re.sub(pattern, replacement, name)
        if name not in _COMPUTED:
            renamed[name] = tensor
    return renamed
