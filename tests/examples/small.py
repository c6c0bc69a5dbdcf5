"""Small Stable Diffusion models with random weights, saved by diffusers."""

import json

import numpy as np
from PIL import Image

from examples.diffusion.demo import write_tokenizer

SIZE = 16
CAPTIONS = ["a red circle", "A blue  cross!", "Übel's 2 cats", ""]
_NOISE = {"beta_start": 0.00085, "beta_end": 0.012, "beta_schedule": "scaled_linear"}
_SAMPLING = {"steps_offset": 1, "set_alpha_to_one": False, "clip_sample": False}


def pipeline(folder, version):
    """Saves a pipeline with what sets Stable Diffusion 1 apart from 2, and returns it."""
    import diffusers
    import torch
    import transformers

    torch.manual_seed(version)
    tokens, second = write_tokenizer(folder / "tokenizer"), version == 2
    tokenizer = transformers.CLIPTokenizer.from_pretrained(
        folder / "tokenizer", model_max_length=12, pad_token="!" if second else "<|endoftext|>"
    )
    unet = diffusers.UNet2DConditionModel(
        sample_size=SIZE // 2,
        block_out_channels=(8, 16),
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        layers_per_block=1,
        cross_attention_dim=12,
        attention_head_dim=(2, 4) if second else 2,
        use_linear_projection=second,
        norm_num_groups=4,
    )
    vae = diffusers.AutoencoderKL(
        block_out_channels=(8, 12),
        down_block_types=("DownEncoderBlock2D",) * 2,
        up_block_types=("UpDecoderBlock2D",) * 2,
        norm_num_groups=4,
    )
    sizes = {"hidden_size": 12, "intermediate_size": 20, "num_hidden_layers": 2, "num_attention_heads": 2}
    text = transformers.CLIPTextConfig(
        **sizes,
        vocab_size=tokens,
        max_position_embeddings=12,
        hidden_act="gelu" if second else "quick_gelu",
        bos_token_id=tokens - 2,
        eos_token_id=tokens - 1,
    )
    parts = [vae.eval(), transformers.CLIPTextModel(text).eval(), tokenizer, unet.eval()]
    for part in (
        unet,
        vae,
        parts[1],
    ):  # This moves biases and norms off the values that would hide a mistake.
        for tensor in part.requires_grad_(False).parameters():
            tensor += 0.05 * torch.randn_like(tensor)
    scheduler = diffusers.DDIMScheduler(
        **_NOISE, **_SAMPLING, prediction_type="v_prediction" if second else "epsilon"
    )
    whole = diffusers.StableDiffusionPipeline(*parts, scheduler, None, None, requires_safety_checker=False)
    whole.save_pretrained(folder)
    whole.set_progress_bar_config(disable=True)
    return whole


def image_folder(folder):
    folder.mkdir(parents=True)
    generator = np.random.default_rng(0)
    with (folder / "metadata.jsonl").open("w") as table:
        for number, caption in enumerate(CAPTIONS):
            pixels = generator.integers(256, size=(20, 24 + number, 3), dtype=np.uint8)
            Image.fromarray(pixels).save(folder / f"{number}.png")
            print(json.dumps({"file_name": f"{number}.png", "text": caption}), file=table)
    return folder
