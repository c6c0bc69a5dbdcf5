"""LoRA for Stable Diffusion 1.x and 2.x. With no command, a small model learns shapes, then a new style."""

import argparse
import logging
import sys
from pathlib import Path
from typing import Any

import yaml

import jaxspeech
from examples.diffusion import demo, lora
from examples.diffusion.weights import ADAPTER_FILE


def _demo(options: argparse.Namespace) -> None:
    demo.run(options.output, options.steps, options.width, options.grid)


def _train(options: argparse.Namespace) -> None:
    fitted = lora.train(
        options.model, options.images, dict(options.settings), _drawing(options), options.valid
    )
    print(f"diffusers' load_lora_weights reads {fitted.folder / ADAPTER_FILE}")
    if options.grid:
        print(
            f"the loss landscape is {fitted.landscape(grid=options.grid, samples=options.landscape_images)}"
        )


def _sample(options: argparse.Namespace) -> None:
    lora.save_sheet([lora.sample(options.model, options.adapter, _drawing(options))], options.output)


def _drawing(options: argparse.Namespace) -> lora.Drawing:
    return lora.Drawing(
        options.prompt or (), options.size, options.sampling_steps, options.guidance, options.noise_seed
    )


def _setting(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not KEY=VALUE")
    try:
        return key, value if key == "output" else yaml.safe_load(value)
    except yaml.YAMLError:  # such as a pattern that starts with a star
        return key, value


def _grid(text: str) -> int:
    if (points := int(text)) and not 2 <= points <= 1001:
        raise argparse.ArgumentTypeError("takes from 2 to 1001 points, or 0")
    return points


def _picture(text: str) -> Path:
    if Path(text).suffix.lower() not in (".png", ".jpg", ".jpeg", ".webp"):
        raise argparse.ArgumentTypeError("must end in .png, .jpg or .webp")
    return Path(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m examples.diffusion", description=__doc__)
    parser.set_defaults(run=_demo)
    add = parser.add_argument
    add(
        "--output", type=Path, default=Path("runs/diffusion"), help="the demo's folder (default: %(default)s)"
    )
    add("--steps", type=int, default=1600, help="training steps of the demo's base (default: %(default)s)")
    add("--width", type=int, default=32, help="channels of the demo's U-Net (default: %(default)s)")
    add("--grid", type=int, default=11, help="points on each side of the landscape (default: %(default)s)")
    commands = parser.add_subparsers()
    train = commands.add_parser("train", help="trains an adapter; the same command resumes")
    sample = commands.add_parser("sample", help="draws pictures, with or without an adapter")
    for command, run in ((train, _train), (sample, _sample)):
        command.set_defaults(run=run)
        add = command.add_argument
        add("model", type=Path, help="a diffusers folder")
        add("--prompt", action="append", required=command is sample, help="what to draw; may be repeated")
        add("--size", type=int, help="pixels on each side (default: the model's own)")
        add("--sampling-steps", type=int, default=lora.Drawing.steps, help="of DDIM (default: %(default)s)")
        add("--guidance", type=float, default=lora.Drawing.guidance, help="its scale (default: %(default)s)")
        add("--noise-seed", type=int, default=0, help="the seed of the pictures (default: %(default)s)")
    add = train.add_argument
    add("images", type=Path, help="a folder of images and captions")
    add("settings", nargs="*", type=_setting, metavar="KEY=VALUE", help="config keys, as in lora.rank=8")
    add("--valid", type=Path, help="a folder of held-out images and captions")
    add(
        "--grid",
        type=_grid,
        default=5,
        help="points on each side of the landscape, or 0 (default: %(default)s)",
    )
    add("--landscape-images", type=int, default=4, help="images at each point (default: %(default)s)")
    sample.add_argument("--adapter", type=Path, help="the folder of a run")
    sample.add_argument("--output", type=_picture, default=Path("samples.png"), help="(default: %(default)s)")
    return parser


def main(arguments: list[str] | None = None) -> None:
    parser, arguments = _parser(), sys.argv[1:] if arguments is None else arguments
    options, rest = parser.parse_known_args(arguments)
    if options.run is not _demo and arguments[0].startswith("-"):
        parser.error(f"{arguments[0]} is for the demonstration; a command's options come after its name")
    if rest and (options.run is not _train or not all("=" in each[1:] and each[0] != "-" for each in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if rest:  # argparse leaves out the settings that follow an option.
        options.settings += map(_setting, rest)
    logging.basicConfig(format="%(message)s", force=True)
    logging.getLogger("jaxspeech").setLevel(logging.INFO)
    try:
        options.run(options)
    except (jaxspeech.InputError, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
