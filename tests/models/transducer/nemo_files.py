"""Packs a model of transformers as NeMo would have saved it."""

import io
import tarfile

import yaml

from tests.models.transducer.oracles import PIECES, torch

_NAMES = {
    "subsampling.conv_in": "subsampling.layers.0",
    "layers.0.depthwise_conv": "layers.2",
    "layers.0.pointwise_conv": "layers.3",
    "layers.1.depthwise_conv": "layers.5",
    "layers.1.pointwise_conv": "layers.6",
    "subsampling.layers": "pre_encode.conv",
    "subsampling.linear": "pre_encode.out",
    "relative_k_proj": "linear_pos",
    "q_proj": "linear_q",
    "k_proj": "linear_k",
    "v_proj": "linear_v",
    "o_proj": "linear_out",
    "bias_u": "pos_bias_u",
    "bias_v": "pos_bias_v",
    "conv.norm": "conv.batch_norm",
    "decoder.embedding": "decoder.prediction.embed",
    "decoder.lstm": "decoder.prediction.dec_rnn.lstm",
    "encoder_projector": "joint.enc",
    "decoder.decoder_projector": "joint.pred",
    "joint.head": "joint.joint_net.2",
    "ctc_head": "decoder.decoder_layers.0",
}
_COMMON = """
sample_rate: 16000
model_defaults:
  pred_hidden: 12
  joint_hidden: ${model_defaults.pred_hidden}
  tdt_durations: [0, 1, 2, 3, 4]
train_ds: {manifest_filepath: '???', batch_size: '${oc.env:BATCH}'}
tokenizer: {dir: /gone, type: bpe, model_path: 'nemo:0a1b_tokenizer.model'}
preprocessor:
  _target_: nemo.collections.asr.modules.AudioToMelSpectrogramPreprocessor
  sample_rate: ${model.sample_rate}
  normalize: per_feature
  window_size: 0.025
  features: 16
  n_fft: 512
encoder:
  _target_: nemo.collections.asr.modules.ConformerEncoder
  n_layers: 2
  d_model: 16
  n_heads: 2
  ff_expansion_factor: 2
  subsampling: dw_striding
  subsampling_factor: 8
  subsampling_conv_channels: 4
  att_context_size: [-1, -1]
  conv_kernel_size: 5
  dropout_att: 0.1
"""
_TRANSDUCER = """
target: nemo.collections.asr.models.rnnt_bpe_models.EncDecRNNTBPEModel
decoder:
  _target_: nemo.collections.asr.modules.RNNTDecoder
  prednet: {pred_hidden: '${model.model_defaults.pred_hidden}', pred_rnn_layers: 2, dropout: 0.1}
joint:
  _target_: nemo.collections.asr.modules.RNNTJoint
  jointnet: {joint_hidden: '${model.model_defaults.joint_hidden}', activation: relu, dropout: 0.2}
decoding: {strategy: greedy_batch, greedy: {max_symbols: 4}}
aux_ctc: {ctc_loss_weight: 0.3}
"""


def nemo_config(kind):
    config = yaml.safe_load(_COMMON + ("" if kind == "ctc" else _TRANSDUCER))
    if kind == "ctc":
        config["target"] = "nemo.collections.asr.models.ctc_bpe_models.EncDecCTCModelBPE"
    if kind == "tdt":
        config["encoder"] |= {"use_bias": False, "xscaling": False}
        config["joint"]["num_extra_outputs"] = 5
        config["decoding"]["greedy"]["max_symbols"] = 20
        durations = "${model.model_defaults.tdt_durations}"
        config["loss"] = {"loss_name": "tdt", "tdt_kwargs": {"durations": durations, "sigma": 0.02}}
    if kind == "nemotron":
        config["preprocessor"]["normalize"] = "NA"
        config["encoder"] |= {"att_context_size": [[6, 2], [6, 0]], "att_context_style": "chunked_limited"}
        config["encoder"] |= {"causal_downsampling": True, "conv_context_size": "causal"}
        config["encoder"]["conv_norm_type"] = "layer_norm"
    return config


def nemo_tensors(model):
    tensors = {"preprocessor.featurizer.window": torch.ones(400), "preprocessor.featurizer.fb": torch.ones(1)}
    for name, tensor in model.state_dict().items():
        for ours, theirs in _NAMES.items():
            name = name.replace(ours, theirs)
        tensors[name] = tensor
    return tensors


def members(config, tensors):
    torch.save(tensors, weights := io.BytesIO())
    return {
        "model_config.yaml": yaml.safe_dump(config).encode(),
        "0a1b_tokenizer.model": PIECES,
        "model_weights.ckpt": weights.getvalue(),
    }


def pack(path, files, mode="w", prefix="./"):
    with tarfile.open(path, mode) as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(prefix + name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return str(path)
