"""List the pretrained models, model families and packaged configs."""

import shutil
import textwrap
from argparse import ArgumentParser, Namespace
from collections.abc import Mapping

from jaxspeech.io.names import DEFAULT_MODEL, PRETRAINED, Pretrained, download_size

_NARROWEST, _WIDEST = 80, 100


def add_arguments(parser: ArgumentParser) -> None:
    """Adds nothing, because this command has no options."""


def run(options: Namespace) -> int:
    _print_section("Pretrained (--model, init)", {name: _facts(each) for name, each in PRETRAINED.items()})
    # These lines appear at once, while the imports below load JAX.
    print("  Other Parakeet, Whisper, wav2vec2 and FunASR Hub ids and folders load too.\n", flush=True)
    from jaxspeech.io.text_files import read_text
    from jaxspeech.models.zoo import FAMILIES
    from jaxspeech.training.speech.config import packaged_configs

    _print_section("Families (model.family)", {name: family.summary for name, family in FAMILIES.items()})
    print()
    titles = {name: read_text(path).splitlines()[0] for name, path in packaged_configs().items()}
    _print_section("Configs (jaxspeech train)", {name: titles[name].removeprefix("# ") for name in titles})
    return 0


def _facts(model: Pretrained) -> str:
    size = f"{model.parameters / 1e6:.0f}M parameters, {download_size(model.download_bytes)} download"
    lines = (
        model.repository + (" (the default)" if model.repository == DEFAULT_MODEL else ""),
        f"{model.languages}; {model.writes}",
        f"{size}, licence {model.licence}",
        *(f"Published WER {wer}% on {benchmark}" for benchmark, wer in model.published_wer.items()),
    )
    return "\n".join(lines)


def _print_section(title: str, rows: Mapping[str, str]) -> None:
    """Prints a title, then each name beside its description, which is wrapped to fit the terminal."""
    width, margin = min(max(shutil.get_terminal_size().columns, _NARROWEST), _WIDEST), max(map(len, rows)) + 4
    print(title)
    for name, description in rows.items():
        lines = (line for part in description.splitlines() for line in textwrap.wrap(part, width - margin))
        print(f"  {name}".ljust(margin) + ("\n" + " " * margin).join(lines))
