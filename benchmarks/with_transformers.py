"""The peer, at its best ordinary settings: SDPA, inference mode and the fused AdamW."""

import numpy as np
import peft
import torch
import transformers

from benchmarks.workload import CLIP_NORM, LEARNING_RATE, LORA_RANK, Side, Workload


def prepare(work: Workload) -> Side:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    device, half = "cuda" if torch.cuda.is_available() else "cpu", work.precision == "bf16"
    version = f"transformers {transformers.__version__}, torch {torch.__version__}"
    described = (version, device.replace("cuda", "gpu"), torch.cuda.max_memory_allocated)
    sites = ("hidden", "attention", "activation", "feat_proj", "final")
    dropouts = {f"{site}_dropout": work.dropout for site in sites}
    model = transformers.Wav2Vec2ForCTC.from_pretrained(
        work.source,
        layerdrop=0.0,
        mask_time_prob=0.0,
        ctc_loss_reduction="sum",
        attn_implementation="sdpa",
        **dropouts,
    ).to(device)
    audio, labels = (
        torch.tensor(work.audio(), device=device),
        torch.tensor(work.labels(), device=device).long(),
    )

    def forward() -> np.ndarray:
        with torch.inference_mode():
            return np.asarray(model(audio.to(model.dtype)).logits.float().cpu())

    if work.task == "forward":
        model.to(torch.bfloat16 if half else torch.float32).eval()
        return Side(*described, forward)
    model.train().freeze_feature_encoder()
    if work.task == "lora":
        model, described = _with_lora(model, work), (f"{version}, peft {peft.__version__}", *described[1:])
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, LEARNING_RATE, betas=(0.9, 0.98), fused=True)

    def step() -> np.ndarray:
        with torch.autocast(device, torch.bfloat16, enabled=half):
            loss = model(audio, labels=labels).loss / labels.numel()
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(trained, CLIP_NORM)
        optimizer.step()
        optimizer.zero_grad()
        return np.array([loss.item(), norm.item()])

    return Side(*described, step)


def _with_lora(model: torch.nn.Module, work: Workload) -> torch.nn.Module:
    targets = ["q_proj", "k_proj", "v_proj", "out_proj", "intermediate_dense", "output_dense"]
    config = peft.LoraConfig(
        r=LORA_RANK, lora_alpha=2 * LORA_RANK, target_modules=targets, modules_to_save=["lm_head"]
    )
    adapted = peft.get_peft_model(model, config)
    for name, parameter in adapted.named_parameters():
        if "lora_A" in name:
            parameter.data.copy_(torch.tensor(work.lora_down(parameter.shape[1]).T))
    return adapted
