"""The command-line options for subtitles."""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from jaxspeech.cli.options import positive, positive_number
from jaxspeech.core.errors import InputError

if TYPE_CHECKING:
    from jaxspeech.inference.subtitles.cues import Style

_FIELDS = {
    "cue_lines": "lines",
    "line_width": "columns",
    "min_cue_seconds": "shortest",
    "max_cue_seconds": "longest",
    "reading_speed": "speed",
    "cue_pause": "pause",
}


def add_subtitle_options(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("subtitles").add_argument
    text = "simple fills one line after another, and takes no other option (default: broadcast)"
    add("--subtitle-style", choices=("broadcast", "simple"), default="broadcast", help=text)
    add("--cue-lines", type=int, choices=(1, 2), help="the most lines in a cue (default: 2)")
    add("--line-width", metavar="N", type=positive, help="the most columns in a line (default: 42)")
    add("--min-cue-seconds", metavar="S", type=positive_number, help="the least duration (default: 0.83)")
    add("--max-cue-seconds", metavar="S", type=positive_number, help="the greatest duration (default: 7)")
    add("--reading-speed", metavar="N", type=positive_number, help="characters a second (default: 17)")
    add("--cue-pause", metavar="S", type=positive_number, help="a pause that always ends a cue (default: 1)")


def subtitle_style(options: Namespace) -> "Style | None":
    from jaxspeech.inference.subtitles.cues import Style

    given = {name: value for name in _FIELDS if (value := getattr(options, name)) is not None}
    flags = [f"--{name.replace('_', '-')}" for name in given]
    if given and getattr(options, "format", "srt") not in ("srt", "vtt"):
        raise InputError(f"{flags[0]} needs --format srt or vtt")
    if options.subtitle_style == "simple":
        if given:
            raise InputError(f"{flags[0]} is not for --subtitle-style simple")
        return None
    style = Style(**{_FIELDS[name]: value for name, value in given.items()})
    if style.shortest > style.longest:
        raise InputError(
            f"--min-cue-seconds {style.shortest:.2f} is over --max-cue-seconds {style.longest:g}"
        )
    if style.columns < 2:
        raise InputError("--line-width must be 2 or more, as some characters take two columns")
    return style
