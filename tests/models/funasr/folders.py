"""Small FunASR models with random weights, saved as FunASR saves them."""

import copy
import json

import numpy as np
import yaml

TOKENS = ["<blank>", "<s>", "</s>", *"我用打电话", "i@@", "phone", "the", "u", "s", "a", "<unk>"]
SEG_DICT = "iphone\ti@@ phone\nthe the\nu u\ns s\na a\n" + "".join(
    f"{each}\t{each}\n" for each in "我用打电话"
)

_BLOCKS = {
    "attention_heads": 2,
    "linear_units": 24,
    "num_blocks": 3,
    "dropout_rate": 0.0,
    "positional_dropout_rate": 0.0,
}
_SANM = {**_BLOCKS, "output_size": 16, "input_layer": "pe", "kernel_size": 5, "sanm_shfit": 0}
_CONFORMER = {**_BLOCKS, "output_size": 16, "macaron_style": True, "cnn_module_kernel": 5}
_PREDICTOR = {
    "idim": 16,
    "l_order": 1,
    "r_order": 1,
    "threshold": 1.0,
    "tail_threshold": 0.45,
    "dropout": 0.0,
}
_PLAIN_FRAMES = {"fs": 16000, "n_mels": 20, "dither": 0.0}

PARAFORMER = {
    "model": "Paraformer",
    "model_conf": {
        "ctc_weight": 0.0,
        "lsm_weight": 0.1,
        "length_normalized_loss": True,
        "predictor_weight": 1.0,
        "predictor_bias": 1,
        "sampling_ratio": 0.75,
    },
    "encoder": "SANMEncoder",
    "encoder_conf": _SANM,
    "decoder": "ParaformerSANMDecoder",
    "decoder_conf": {**_BLOCKS, "att_layer_num": 3, "kernel_size": 5, "sanm_shfit": 0},
    "predictor": "CifPredictorV2",
    "predictor_conf": _PREDICTOR,
    "frontend": "WavFrontend",
    "frontend_conf": {**_PLAIN_FRAMES, "lfr_m": 7, "lfr_n": 6},
    "tokenizer": "CharTokenizer",
    "tokenizer_conf": {"unk_symbol": "<unk>", "split_with_space": True},
}


def changed(config, **changes):
    """A section's keys are merged; a tuple replaces it."""
    config = copy.deepcopy(config)
    for key, value in changes.items():
        config[key] = (
            config[key] | value
            if isinstance(value, dict)
            else value[0]
            if isinstance(value, tuple)
            else value
        )
    return config


HYBRID = changed(
    {key: value for key, value in PARAFORMER.items() if "predictor" not in key},
    model="Conformer",
    model_conf=({"ctc_weight": 0.3, "lsm_weight": 0.1},),
    encoder="ConformerEncoder",
    encoder_conf=(_CONFORMER,),
    decoder="TransformerDecoder",
    decoder_conf=(_BLOCKS,),
    frontend_conf=(_PLAIN_FRAMES,),
)
CONFIGS = {
    "conformer": HYBRID,
    "transformer": changed(
        HYBRID,
        model="Transformer",
        model_conf={"length_normalized_loss": True},
        encoder="TransformerEncoder",
        encoder_conf=({**_BLOCKS, "output_size": 16},),
    ),
    "paraformer": changed(PARAFORMER, encoder_conf={"sanm_shfit": 1}, decoder_conf={"att_layer_num": 2}),
    "aishell": changed(
        PARAFORMER,
        model_conf={"ctc_weight": 0.3, "length_normalized_loss": False, "predictor_bias": 0},
        encoder="ConformerEncoder",
        encoder_conf=(_CONFORMER | {"rel_pos_type": "latest"},),
        decoder="ParaformerSANDecoder",
        decoder_conf=(_BLOCKS | {"embeds_id": -1},),
        predictor="CifPredictor",
        frontend_conf=(_PLAIN_FRAMES,),
    ),
    "streaming": changed(
        PARAFORMER,
        model="ParaformerStreaming",
        model_conf={"ctc_weight": 0.3},
        encoder="SANMEncoderChunkOpt",
        encoder_conf={
            "input_layer": "pe_online",
            "chunk_size": [6],
            "stride": [3],
            "pad_left": [1],
            "encoder_att_look_back_factor": [2],
            "decoder_att_look_back_factor": [1],
        },
        decoder_conf={"sanm_shfit": 2},
    ),
    "bicif": changed(
        PARAFORMER,
        model="BiCifParaformer",
        predictor="CifPredictorV3",
        predictor_conf={
            "smooth_factor2": 0.25,
            "noise_threshold2": 0.01,
            "upsample_times": 3,
            "use_cif1_cnn": False,
            "upsample_type": "cnn_blstm",
        },
    ),
    "contextual": changed(
        PARAFORMER,
        model="ContextualParaformer",
        model_conf={"inner_dim": 16},
        decoder="ContextualParaformerDecoder",
    ),
}
CONFIGS["seaco"] = changed(
    CONFIGS["bicif"],
    model="SeacoParaformer",
    model_conf={"inner_dim": 16, "seaco_lsm_weight": 0.1, "NO_BIAS": 13, "seaco_weight": 0.3},
    seaco_decoder="ParaformerSANMDecoder",
    # As in the released config, `att_layer_num` is left at 6, and overrides the 3 blocks asked for.
    seaco_decoder_conf=({**_BLOCKS, "kernel_size": 3, "use_output_layer": False, "wo_input_layer": True},),
)
LARGE = changed(
    PARAFORMER,
    encoder_conf={
        "output_size": 512,
        "attention_heads": 4,
        "linear_units": 2048,
        "num_blocks": 50,
        "kernel_size": 11,
    },
    decoder_conf={
        "attention_heads": 4,
        "linear_units": 2048,
        "num_blocks": 16,
        "att_layer_num": 16,
        "kernel_size": 11,
    },
    predictor_conf={"idim": 512},
    frontend_conf={"n_mels": 80},
)


def feature_width(config):
    return config["frontend_conf"]["n_mels"] * config["frontend_conf"].get("lfr_m", 1)


def build(config, tokens=TOKENS, noise=0.1):
    """The noise moves biases, norms and statistics off the values that would hide a mistake."""
    import torch
    from funasr.register import tables

    torch.manual_seed(0)
    parts = {
        key: value
        for key, value in config.items()
        if key.startswith(("encoder", "decoder", "predictor", "seaco"))
    }
    kind = tables.model_classes[config["model"]]
    model = kind(
        **copy.deepcopy(parts),
        **config["model_conf"],
        input_size=feature_width(config),
        vocab_size=len(tokens),
    )
    for tensor in model.state_dict().values():
        if noise and tensor.is_floating_point():
            tensor += noise * torch.randn_like(tensor)
    return model.eval()


def save(folder, config, state, tokens=TOKENS):
    import torch

    folder.mkdir(exist_ok=True)
    torch.save(state, folder / "model.pt")
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    (folder / "tokens.json").write_text(json.dumps(tokens))
    (folder / "seg_dict").write_text(SEG_DICT, encoding="utf-8")
    width, generator = feature_width(config), np.random.default_rng(0)
    shift, scale = (" ".join(map(str, generator.uniform(*span, width))) for span in ((-16, -12), (0.2, 0.3)))
    lines = [
        "<Nnet>",
        f"<Splice> {width} {width}",
        "[ 0 ]",
        f"<AddShift> {width} {width}",
        f"<LearnRateCoef> 0 [ {shift} ]",
    ]
    lines += [f"<Rescale> {width} {width}", f"<LearnRateCoef> 0 [ {scale} ]", "</Nnet>"]
    (folder / "am.mvn").write_text("\n".join(lines) + "\n")
    return folder
