"""Counts the faults of each style of subtitles, on a model's transcript of one long recording."""

import argparse
import itertools
import subprocess
import tempfile
from pathlib import Path

import jaxspeech
from jaxspeech.inference.subtitles import subtitles
from jaxspeech.inference.subtitles.broadcast import broadcast_cues
from jaxspeech.inference.subtitles.cues import Cue, Style
from jaxspeech.inference.subtitles.simple import simple_cues


def _faults(cues: list[Cue]) -> dict[str, int]:
    """Every stop counts as a sentence's end here, so that the check does not share the code's rules."""
    ends = [
        [word.rstrip("\"')").endswith((".", "?", "!")) for word in " ".join(cue.lines).split()]
        for cue in cues
    ]
    brief = [cue.end - cue.start < 0.83 for cue in cues]
    edges = zip(
        [0.0, *(cue.end for cue in cues)], [*(cue.start for cue in cues[1:]), float("inf")], strict=False
    )
    rooms = (
        after - before > cue.end - cue.start + 0.001 for cue, (before, after) in zip(cues, edges, strict=True)
    )
    return {
        "cross a sentence's end without holding whole sentences": sum(
            any(own[:-1]) and not (before[-1] and own[-1])
            for before, own in itertools.pairwise([[True], *ends])
        ),
        "last under 0.83 s": sum(brief),
        "of those have room for more": sum(map(all, zip(brief, rooms, strict=True))),
        "run over 17 characters a second": sum(
            len(" ".join(cue.lines)) > 17.001 * (cue.end - cue.start) for cue in cues
        ),
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.subtitles", description=__doc__)
    parser.add_argument("model")
    parser.add_argument("audio")
    options = parser.parse_args()
    words = jaxspeech.load(options.model).transcribe([options.audio])[0].words
    print(f"{len(words)} words in {words[-1].end:.0f} s")
    for style, cues in ((None, list(simple_cues(words))), (Style(), list(broadcast_cues(words, Style())))):
        print(f"{'broadcast' if style else 'simple'}: {len(cues)} cues")
        for fault, count in _faults(cues).items():
            print(f"  {count} {fault}")
        for kind in ("srt", "vtt"):
            with tempfile.TemporaryDirectory() as folder:
                (path := Path(folder, f"cues.{kind}")).write_text(subtitles(words, kind, style), "utf-8")
                command = ["ffmpeg", "-v", "warning", "-i", path, "-f", "ass", "-"]
                read = subprocess.run(command, capture_output=True, text=True, check=True)
            print(f"  ffmpeg reads {read.stdout.count('Dialogue:')} from {kind} {read.stderr}")


if __name__ == "__main__":
    main()
