"""Writes models in the formats of other toolkits and runtimes.

Each format has a function that takes a `Bundle` (a model with its tokeniser, and with any LoRA adapter not
yet merged) and an empty folder to fill. The caller gives the folder its final name only if the function
succeeds, so a failed export leaves no partial result there.
"""

FORMATS = ("onnx", "jax", "transformers", "funasr", "peft")
