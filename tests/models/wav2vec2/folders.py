"""Small random HuBERT, WavLM, XLS-R and MMS folders, written by transformers."""

import json

import jax
import numpy as np
import pytest
from safetensors.numpy import save_file

from jaxspeech import Padded
from tests.models.test_wav2vec2 import LARGE, VOCABULARY, standardized

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

CLIP = 0.1 * np.random.default_rng(0).standard_normal(9000, np.float32)
_NEAR = {"num_buckets": 12, "max_bucket_distance": 20}
FORMS = {
    "hubert-base": ("Hubert", {}),
    "hubert-large": ("Hubert", LARGE),
    "distilhubert": ("Hubert", {"feat_proj_layer_norm": False}),
    "hubert-batch-norm": ("Hubert", {"conv_pos_batch_norm": True}),
    "wavlm-base": ("WavLM", _NEAR),
    "wavlm-large": ("WavLM", LARGE | {"conv_bias": False}),
    "xls-r": ("Wav2Vec2", LARGE),
    "mms": ("Wav2Vec2", LARGE | {"adapter_attn_dim": 3, "layer_norm_eps": 1e-3}),
}
_SPECIAL = ["<pad>", "<s>", "</s>", "<unk>", "|"]
LANGUAGES = {
    "eng": [*_SPECIAL, "a"],
    "fra": [*_SPECIAL, "é", "a", "b", "c"],
    "cmn-script_simplified": [*_SPECIAL, "中", "文"],
}


def in_ci(*names):
    """Every form as a pytest parameter, of which those not named are long."""
    return [pytest.param(form, marks=() if form in names else pytest.mark.long) for form in FORMS]


def save(folder, form, head="ForCTC", shard="1GB", **changes):
    prefix, own = FORMS[form]
    settings = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 24}
    settings |= {"conv_dim": [6] * 7, "num_conv_pos_embeddings": 12, "num_conv_pos_embedding_groups": 4}
    settings |= {"vocab_size": 6, "pad_token_id": 5, "ctc_loss_reduction": "sum"}
    torch.manual_seed(0)
    config = getattr(transformers, f"{prefix}Config")(**settings | own | changes)
    model = getattr(transformers, prefix + head)(config).eval()
    for name, value in model.state_dict().items():
        if value.is_floating_point():
            value += 0.2 * torch.randn_like(value) * (5 if "rel_attn_embed" in name else 1)
    model.save_pretrained(folder, max_shard_size=shard)
    if head == "ForCTC":
        (folder / "vocab.json").write_text(json.dumps(VOCABULARY))
    return model


def save_mms(folder, languages=LANGUAGES, **changes):
    """Its own weights are for the first language. The last one's adapter is a PyTorch file."""
    first, *_, last = languages
    model = save(folder, "mms", **{"vocab_size": len(languages[first]), "pad_token_id": 0} | changes)
    nested = {name: {token: at for at, token in enumerate(tokens)} for name, tokens in languages.items()}
    (folder / "vocab.json").write_text(json.dumps(nested))
    transformers.Wav2Vec2CTCTokenizer(str(folder / "vocab.json"), target_lang=first).save_pretrained(folder)
    for language, tokens in languages.items():
        tensors = {name: value.data for name, value in model._get_adapters().items()}
        if language != first:
            tensors |= {
                "lm_head.weight": torch.zeros(len(tokens), 16),
                "lm_head.bias": torch.zeros(len(tokens)),
            }
            tensors = {name: value + 0.2 * torch.randn_like(value) for name, value in tensors.items()}
        if language == last:
            torch.save(tensors, folder / f"adapter.{language}.bin")
        else:
            arrays = {name: value.numpy() for name, value in tensors.items()}
            save_file(arrays, folder / f"adapter.{language}.safetensors")
    return folder


def ours(bundle):
    structure = bundle.structure()
    forward = jax.jit(lambda parameters, audio: structure.bind(parameters)(audio).values[0])
    return np.asarray(forward(bundle.parameters, Padded.from_rows([CLIP])))


def theirs(model):
    return model.eval()(standardized(CLIP)).logits[0].detach().numpy()
