"""Reads a folder of images and captions as examples for `jaxspeech.fit`."""

import csv
import io
import json
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from examples.diffusion.files import reading
from examples.diffusion.tokenizer import ClipTokenizer
from jaxspeech import InputError

_log = logging.getLogger(__name__)

_TABLES = ("metadata.csv", "metadata.jsonl")
_SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".avif")


class CaptionedImages(Sequence[Any]):
    """The images of a folder, each cut to a square of `size` pixels around its centre when it is needed."""

    def __init__(self, folder: Path, tokenizer: ClipTokenizer, size: int) -> None:
        if not (rows := _rows(folder)):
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


def _rows(folder: Path) -> list[tuple[Path, str, str]]:
    """Returns each image's path, its caption, and the place to name in a message about them."""
    files = sorted(_visible_files(folder))
    tables = [path for path in files if path.parent == folder and path.name.lower() in _TABLES]
    images = [path for path in files if path.suffix.lower() in _SUFFIXES]
    if tables:
        rows, unused = list(_listed(tables[-1])), set(images)
        unused -= {path for path, _, _ in rows}
    else:
        captions = {path.with_suffix(""): path for path in files if path.suffix.lower() == ".txt"}
        if bare := [path for path in images if path.with_suffix("") not in captions]:
            raise InputError(
                f"{bare[0]}: has no caption; write it in {bare[0].stem}.txt, or in metadata.jsonl"
            )
        rows = [(path, _text(captions[path.with_suffix("")]).strip(), str(path)) for path in images]
        unused = set(captions.values()) - {captions[path.with_suffix("")] for path in images}
    if unused:
        cause = f"are not in {tables[-1].name}" if tables else "have no image of a known kind beside them"
        _log.warning("%d file(s) %s, and are left out, first %s", len(unused), cause, min(unused))
    return rows


def _visible_files(folder: Path) -> Iterator[Path]:
    with reading(folder):
        entries = [path for path in folder.iterdir() if not path.name.startswith(".")]
    for path in entries:
        if not path.is_dir():
            yield path
        elif not folder.resolve().is_relative_to(path.resolve()):  # A link may lead back up.
            yield from _visible_files(path)


def _listed(table: Path) -> Iterator[tuple[Path, str, str]]:
    for where, row in _table(table):
        name, caption = row.get("file_name"), row.get("text", row.get("caption"))
        if not (isinstance(name, str) and isinstance(caption, str)):
            raise InputError(f"{where}: needs a file_name, and a text or a caption")
        yield table.parent / name.strip(), caption, where


def _table(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    text = _text(path)
    if path.suffix.lower() == ".jsonl":
        for number, line in enumerate(text.split("\n"), 1):
            if line.strip():
                with reading(where := f"{path}:{number}"):
                    row = {key.strip().lower(): value for key, value in json.loads(line).items()}
                yield where, row
        return
    lines = text.split("\n")
    if (top := next((at for at, line in enumerate(lines) if "file_name" in line.lower()), None)) is None:
        raise InputError(f"{path}: has no header with the columns file_name and text")
    separator = max(",;\t", key=lines[top].count)
    reader = csv.reader(
        io.StringIO("\n".join(lines[top:])), delimiter=separator, skipinitialspace=True, strict=True
    )
    with reading(path):
        names = [cell.strip().lower() for cell in next(reader)]
        rows = [(f"{path}:{top + reader.line_num}", cells) for cells in reader if "".join(cells).strip()]
    for where, cells in rows:
        if any(cells[len(names) :]):
            raise InputError(f"{where}: has more cells than the header; quote a caption with {separator!r}")
        yield where, dict(zip(names, cells, strict=False))


def _text(path: Path) -> str:
    with reading(path):
        return path.read_text("utf-8-sig")
