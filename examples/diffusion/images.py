"""Reads a folder of images and captions as examples for `jaxspeech.fit`."""

import csv
import io
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from examples.diffusion.files import reading
from examples.diffusion.tokenizer import ClipTokenizer
from jaxspeech import InputError

_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".avif")


class CaptionedImages(Sequence[Any]):
    """The images of a folder, each cut to a square of `size` pixels around its centre when it is needed."""

    def __init__(self, folder: Path, tokenizer: ClipTokenizer, size: int) -> None:
        if not (rows := list(_rows(folder))):
            raise InputError(f"{folder}: has no images")
        for path, _, where in rows:
            with reading(path if where == str(path) else f"{where}: {path}"):
                Image.open(path).close()
        self._paths, self.captions, places = zip(*rows, strict=True)
        self._tokens, self._size = tokenizer(self.captions, places), size

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, index: Any) -> dict[str, np.ndarray]:
        path = self._paths[index]
        with reading(path), Image.open(path) as image:
            square = ImageOps.fit(_as_seen(image), (self._size, self._size), Image.Resampling.BILINEAR)
        return {"image": np.asarray(square), "tokens": self._tokens[index]}


def _as_seen(image: Image.Image) -> Image.Image:
    """Returns an image as a viewer shows it: upright, in 8-bit colour, and white where transparent."""
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I;16"):  # Pillow would clip these values instead of scaling them.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")


def _rows(folder: Path) -> Iterator[tuple[Path, str, str]]:
    """Yields each image's path, its caption, and the place to name in a message about them."""
    with reading(folder):
        files = {path.name.lower(): path for path in folder.iterdir()}
    if table := files.get("metadata.jsonl") or files.get("metadata.csv"):
        for where, row in _table(table):
            name, caption = row.get("file_name"), row.get("text", row.get("caption"))
            if not (isinstance(name, str) and isinstance(caption, str)):
                raise InputError(f"{where}: needs a file_name, and a text or a caption")
            yield folder / name.strip(), caption, where
        return
    visible = [
        path
        for path in folder.rglob("*")
        if not any(part[0] == "." for part in path.relative_to(folder).parts)
    ]
    captions = {path.with_suffix(""): path for path in visible if path.suffix.lower() == ".txt"}
    for path in sorted(path for path in visible if path.suffix.lower() in _SUFFIXES):
        if (caption := captions.get(path.with_suffix(""))) is None:
            raise InputError(
                f"{path}: has no caption; write it in {path.stem}.txt, or list all in metadata.jsonl"
            )
        yield path, _text(caption).strip(), str(path)


def _table(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    text = _text(path)
    if path.suffix.lower() == ".jsonl":
        for number, line in enumerate(text.split("\n"), 1):
            if line.strip():
                with reading(where := f"{path}:{number}"):
                    row = {key.strip().lower(): value for key, value in json.loads(line).items()}
                yield where, row
        return
    separator = max(",;\t", key=text.lstrip().partition("\n")[0].count)
    reader, names = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True), []
    with reading(path):
        rows = [(f"{path}:{reader.line_num}", cells) for cells in reader if "".join(cells).strip()]
    for where, cells in rows:
        if not names:
            names = [cell.strip().lower() for cell in cells]
        elif any(cells[len(names) :]):
            raise InputError(
                f"{where}: has more cells than the header; quote a caption that has {separator!r}"
            )
        else:
            yield where, dict(zip(names, cells, strict=False))


def _text(path: Path) -> str:
    with reading(path):
        return path.read_text("utf-8-sig")
