"""Synthetic speech from espeak-ng, in many voices."""

import subprocess
from pathlib import Path

VOICES = (
    *(f"m{number}" for number in range(1, 9)),
    *(f"f{number}" for number in range(1, 6)),
    *("adam", "Alex", "Alicia", "Andrea", "Andy", "Annie", "antonio", "aunty", "belinda", "benjamin"),
    *("boris", "david", "Denis", "Diogo", "ed", "edward", "Gene", "Henrique", "Hugo", "iven", "john"),
    *("linda", "max", "Michael", "paul", "robert", "steph"),
)


def speak(text: str, path: Path, voice: str, speed: int, pitch: int) -> None:
    """Writes a WAV file. `voice` is a language and one of `VOICES`, as in "ru+m1"."""
    options = ["-v", voice, "-s", str(speed), "-p", str(pitch), "-z"]
    subprocess.run(["espeak-ng", *options, "-w", str(path), text], check=True)
