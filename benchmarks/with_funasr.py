"""The peer for Paraformer, in float32, with inference mode and the fused AdamW. It is given its features."""

import json
import math
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml

from benchmarks.workload import CLIP_NORM, LEARNING_RATE, PARAFORMER_TOKENS, Side, Workload

with redirect_stdout(sys.stderr):  # it prints notices as it loads
    import funasr
    from funasr.frontends.wav_frontend import WavFrontend
    from funasr.models.paraformer import cif_predictor
    from funasr.models.paraformer.model import Paraformer

_FRONTEND = {"n_mels": 80, "lfr_m": 7, "lfr_n": 6, "dither": 0.0}


def _parts(dropout: float) -> dict[str, Any]:
    blocks = {"attention_heads": 4, "linear_units": 1024, "kernel_size": 11, "dropout_rate": dropout}
    attention = dict.fromkeys(("self_attention_dropout_rate", "src_attention_dropout_rate"), dropout)
    return {
        "encoder": "SANMEncoder",
        "encoder_conf": blocks | {"num_blocks": 12, "input_layer": "pe", "attention_dropout_rate": dropout},
        "decoder": "ParaformerSANMDecoder",
        "decoder_conf": blocks | attention,
        "predictor": "CifPredictorV2",
        "predictor_conf": {"idim": 256, "l_order": 1, "r_order": 1, "tail_threshold": 0.45},
    }


def _losses(glancing: bool) -> dict[str, Any]:
    weights = {"ctc_weight": 0.0, "lsm_weight": 0.1, "predictor_weight": 1.0, "predictor_bias": 1}
    return weights | {"length_normalized_loss": True, "sampling_ratio": 0.75 * glancing}


def _model(dropout: float) -> Any:
    return Paraformer(**_parts(dropout), **_losses(dropout > 0), input_size=560, vocab_size=PARAFORMER_TOKENS)


def write_folder(folder: Path) -> None:
    """Random weights that predict about a token in five frames, as for speech."""
    torch.manual_seed(0)
    model = _model(0.0)
    model.predictor.cif_output.weight.data *= 0.1
    model.predictor.cif_output.bias.data[:] = math.log(1 / 4)
    torch.save(model.state_dict(), folder / "model.pt")
    config = {"model": "Paraformer", "model_conf": _losses(True), "tokenizer": "CharTokenizer"}
    config |= {"frontend": "WavFrontend", "frontend_conf": _FRONTEND}
    (folder / "config.yaml").write_text(yaml.safe_dump(config | _parts(0.0)))
    (folder / "tokens.json").write_text(
        json.dumps([chr(0x4E00 + index) for index in range(PARAFORMER_TOKENS)])
    )


def _fire_the_last_token() -> None:
    """On some CPUs, the rescaled sum lands a rounding error under the label count, and FunASR drops it."""
    exact = cif_predictor.cif_v1

    def nudged(hidden: Any, alphas: Any, threshold: float) -> Any:
        return exact(hidden, torch.cat([alphas[:, :-1], alphas[:, -1:] + 1e-5], dim=1), threshold)

    cif_predictor.cif_v1 = nudged


def prepare(work: Workload) -> Side:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    version = f"funasr {funasr.__version__}, torch {torch.__version__}"
    described = (version, device.replace("cuda", "gpu"), torch.cuda.max_memory_allocated)
    model = _model(work.dropout).to(device)
    model.load_state_dict(torch.load(Path(work.source) / "model.pt"))
    audio, labels = torch.tensor(work.audio()), torch.tensor(work.labels(), device=device).long()
    features, frames = (
        each.to(device) for each in WavFrontend(**_FRONTEND)(audio, [audio.shape[1]] * work.rows)
    )

    @torch.inference_mode()
    def forward() -> np.ndarray:
        encoded, lengths = model.encode(features, frames)
        vectors, counts, *_ = model.calc_predictor(encoded, lengths)
        scores, _ = model.cal_decoder_with_predictor(encoded, lengths, vectors, counts.round().long())
        return np.asarray(scores.max(dim=-1).values.exp().amax(dim=1).cpu())

    if work.task == "forward":
        model.eval()
        return Side(*described, forward)
    if not work.dropout:  # the check that the two sides agree
        _fire_the_last_token()
    optimizer = torch.optim.AdamW(model.train().parameters(), LEARNING_RATE, betas=(0.9, 0.98), fused=True)

    def step() -> np.ndarray:
        loss, *_ = model(features, frames, labels, torch.full_like(frames, labels.shape[1]))
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), CLIP_NORM)
        optimizer.step()
        optimizer.zero_grad()
        return np.array([loss.item(), norm.item()])

    return Side(*described, step)


if __name__ == "__main__":
    write_folder(Path(sys.argv[1]))
