"""`jaxspeech.export_model`, which writes a model for another toolkit or runtime."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from jaxspeech.core.errors import InputError
from jaxspeech.export import FORMATS, jax_program, onnx, toolkits
from jaxspeech.io.files import new_folder, write_new_folder
from jaxspeech.models.zoo import Bundle, open_unmerged

_Path = str | os.PathLike[str]


def export_model(
    model: _Path,
    format: str,
    output: _Path,
    *,
    int8: bool = False,
    base: _Path | None = None,
    language: str | None = None,
) -> Path:
    """Writes a model, a run or an adapter to the new folder `output`, and returns that folder's path.

    `format` is onnx, jax, transformers, funasr or peft. `int8` quantises ONNX's matrix products, `base` is
    the base model of an adapter, if it has moved, and `language` chooses MMS's.
    """
    return exported(model, format, output, int8, base, language)[0]


def exported(
    model: _Path, kind: str, output: _Path, int8: bool, base: _Path | None, language: str | None
) -> tuple[Path, Bundle]:
    if not isinstance(model, str | os.PathLike):
        raise InputError(f"export_model takes a run, or a model's name or folder, not {type(model).__name__}")
    if kind not in FORMATS:
        raise InputError(f"format {kind!r} is not one of {', '.join(FORMATS)}")
    if int8 and kind != "onnx":
        raise InputError(f"--int8 is for --format onnx, not {kind}")
    folder, name = new_folder(os.fspath(output)), os.fspath(model)
    bundle = open_unmerged(name, None if base is None else os.fspath(base), language)
    if language and not bundle.language:
        raise InputError(f"--language is for MMS, not for a {bundle.family.name} model")
    writers: dict[str, Callable[..., None]] = {
        "onnx": partial(onnx.write, int8=int8),
        "jax": jax_program.write,
        "transformers": toolkits.write_transformers,
        "funasr": toolkits.write_funasr,
        "peft": toolkits.write_peft,
    }
    try:
        write_new_folder(folder, partial(writers[kind], bundle))
    except InputError as error:
        raise type(error)(f"{name}: {error}") from error
    return folder, bundle
