"""Times LoRA steps on Stable Diffusion 2 at 512 x 512, with random weights, against diffusers with peft.

Each side runs alone in a process of its own, as the two do not fit in memory together. A step encodes one
image and its caption, and updates adapters of rank 4 on the U-Net's attention.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

_SIZE = 512


def write(folder: Path) -> None:
    """Writes a model with the sizes of stabilityai/stable-diffusion-2-base, and four images of noise."""
    import diffusers
    import numpy as np
    import transformers
    from PIL import Image

    from examples.diffusion.demo import write_tokenizer

    write_tokenizer(folder / "model/tokenizer")
    unet = diffusers.UNet2DConditionModel(
        _SIZE // 8, cross_attention_dim=1024, attention_head_dim=(5, 10, 20, 20), use_linear_projection=True
    )
    unet.half().save_pretrained(folder / "model/unet")
    kinds = ("DownEncoderBlock2D",) * 4, ("UpDecoderBlock2D",) * 4
    diffusers.AutoencoderKL(3, 3, *kinds, (128, 256, 512, 512), 2).half().save_pretrained(
        folder / "model/vae"
    )
    sizes = {
        "hidden_size": 1024,
        "intermediate_size": 4096,
        "num_hidden_layers": 23,
        "num_attention_heads": 16,
    }
    text = transformers.CLIPTextModel(transformers.CLIPTextConfig(**sizes, hidden_act="gelu"))
    text.half().save_pretrained(folder / "model/text_encoder")
    scheduler = diffusers.DDPMScheduler(1000, 0.00085, 0.012, "scaled_linear")
    scheduler.save_pretrained(folder / "model/scheduler")
    (folder / "images").mkdir(exist_ok=True)
    for number, pixels in enumerate(np.random.default_rng(0).integers(256, size=(4, _SIZE, _SIZE, 3))):
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"images/{number}.png")
        (folder / f"images/{number}.txt").write_text("a red circle")


def with_diffusers(folder: Path, steps: int) -> None:
    import diffusers
    import peft
    import torch
    import transformers

    loading = {"pretrained_model_name_or_path": folder / "model", "dtype": torch.float32}
    unet = diffusers.UNet2DConditionModel.from_pretrained(**loading, subfolder="unet").requires_grad_(False)
    vae = diffusers.AutoencoderKL.from_pretrained(**loading, subfolder="vae").requires_grad_(False)
    text = transformers.CLIPTextModel.from_pretrained(**loading, subfolder="text_encoder").requires_grad_(
        False
    )
    scheduler = diffusers.DDPMScheduler.from_pretrained(folder / "model/scheduler")
    unet.add_adapter(peft.LoraConfig(r=4, target_modules=["to_q", "to_k", "to_v", "to_out.0"]))
    trained = [tensor for tensor in unet.parameters() if tensor.requires_grad]
    optimizer = torch.optim.AdamW(trained, 1e-4)
    with (folder / "diffusers.jsonl").open("w") as log:
        for _ in range(steps):
            began, timestep = time.perf_counter(), torch.randint(1000, (1,))
            latents = (
                vae.encode(torch.rand(1, 3, _SIZE, _SIZE)).latent_dist.sample() * vae.config.scaling_factor
            )
            noisy = scheduler.add_noise(latents, noise := torch.randn_like(latents), timestep)
            predicted = unet(noisy, timestep, text(torch.randint(500, (1, 77)))[0]).sample
            torch.nn.functional.mse_loss(predicted, noise).backward()
            torch.nn.utils.clip_grad_norm_(trained, 1.0)
            optimizer.step()
            optimizer.zero_grad()
            print(json.dumps({"step_seconds": time.perf_counter() - began}), file=log, flush=True)


def _measure(side: str, arguments: list[object], log: Path) -> None:
    process = subprocess.Popen([sys.executable, "-m", *map(str, arguments)])
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{side} failed")
    first, *later = (json.loads(line)["step_seconds"] for line in log.read_text().splitlines())
    each = ", ".join(f"{seconds:.1f}" for seconds in later)
    print(
        f"{side}: {statistics.median(later):.1f} s a step ({each}), {first:.0f} s for the first, "
        f"{usage.ru_maxrss * 1024 / 1e9:.1f} GB at most",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.diffusion", description=__doc__)
    parser.add_argument("folder", type=Path, help="where 2.6 GB of weights are written")
    parser.add_argument(
        "--sides", nargs="+", default=["f32", "diffusers"], help="our precisions, or diffusers"
    )
    parser.add_argument("--steps", type=int, default=4)
    parser.add_argument("--work", choices=["write", "diffusers"], help=argparse.SUPPRESS)
    options = parser.parse_args()
    folder, steps = options.folder, options.steps
    if options.work:
        return write(folder) if options.work == "write" else with_diffusers(folder, steps)
    own = ["benchmarks.diffusion", str(folder), "--steps", str(steps), "--work"]
    if not (folder / "images").exists():
        subprocess.run([sys.executable, "-m", *own, "write"], check=True)
    for side in options.sides:
        if side == "diffusers":
            _measure(side, [*own, side], folder / "diffusers.jsonl")
            continue
        shutil.rmtree(output := folder / side, ignore_errors=True)
        settings = [
            f"output={output}",
            f"train.steps={steps}",
            f"precision={side}",
        ]
        command = ["examples.diffusion", "train", folder / "model", folder / "images", *settings]
        _measure(f"ours in {side}", [*command, "--sampling-steps", 1, "--grid", 0], output / "metrics.jsonl")


if __name__ == "__main__":
    main()
