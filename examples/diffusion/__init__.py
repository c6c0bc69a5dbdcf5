"""LoRA for Stable Diffusion 1.x and 2.x, on the public API alone. docs/diffusion.md is its manual.

Modules are named as in diffusers, so that users name the same layers for `lora.targets` as they do there.
"""
