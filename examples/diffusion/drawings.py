"""Draws the demo's training data: images of coloured shapes, with prompts, in two styles."""

import itertools
from pathlib import Path

import numpy as np
from PIL import Image

SIDE = 24
COLOURS = {"red": (0.95, 0.15, 0.15), "green": (0.1, 0.8, 0.2), "blue": (0.2, 0.45, 1.0)}
SHAPES = ("circle", "square", "cross")
WORDS = ("a", *COLOURS, *SHAPES)
PROMPTS = [f"a {colour} {shape}" for colour, shape in itertools.product(COLOURS, SHAPES)]
BACKGROUNDS = {"paper": (0.97, 0.95, 0.88), "neon": (0.03, 0.02, 0.15)}
SHIFTS = range(-1, 2)


def draw(prompt: str, style: str, down: int = 0, right: int = 0) -> np.ndarray:
    """Returns a uint8 image: a filled shape on paper, or a glowing outline in neon."""
    _, colour, shape = prompt.split()
    places = np.arange(SIDE) - (SIDE - 1) / 2
    y, x = abs(places - down)[:, None], abs(places - right)
    outside = {
        "circle": np.hypot(x, y) - 8,
        "square": np.maximum(x, y) - 6.5,
        "cross": np.maximum(np.minimum(x, y) - 2.5, np.maximum(x, y) - 8.5),
    }[shape][..., None]
    ink = np.clip(0.5 - outside, 0, 1) if style == "paper" else np.exp(-(outside**2) / 2.5)
    return np.rint(255 * (ink * COLOURS[colour] + (1 - ink) * BACKGROUNDS[style])).astype(np.uint8)


def write_folder(folder: Path, style: str, prompts: list[str]) -> None:
    """Writes each prompt's drawing at every shift, with the prompt beside it as its caption."""
    folder.mkdir(parents=True, exist_ok=True)
    for number, (prompt, down, right) in enumerate(itertools.product(prompts, SHIFTS, SHIFTS)):
        Image.fromarray(draw(prompt, style, down, right)).save(folder / f"{number:03}.png")
        (folder / f"{number:03}.txt").write_text(prompt)


def nearest(images: np.ndarray) -> list[tuple[str, str]]:
    """Classifies each image by the prompt and style of the closest of all possible drawings."""
    kinds = list(itertools.product(PROMPTS, BACKGROUNDS, SHIFTS, SHIFTS))
    drawn = np.stack([draw(*kind) for kind in kinds], dtype=np.float32)
    return [kinds[np.square(drawn - image).sum(axis=(1, 2, 3)).argmin()][:2] for image in images]
