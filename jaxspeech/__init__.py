"""Speech recognition in JAX and Flax. The names in `__all__` and `jaxspeech.testing` are the public API."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxspeech.core.errors import InputError
    from jaxspeech.core.keys import Keys
    from jaxspeech.core.model import Batch, Emissions, Losses, Model
    from jaxspeech.core.padded import Padded
    from jaxspeech.core.term import Term
    from jaxspeech.recognizer import Recognizer, Transcript, Word, load

__all__ = [
    "Batch",
    "Emissions",
    "InputError",
    "Keys",
    "Losses",
    "Model",
    "Padded",
    "Recognizer",
    "Term",
    "Transcript",
    "Word",
    "load",
]

_HOMES = {
    "core.errors": ("InputError",),
    "core.keys": ("Keys",),
    "core.model": ("Batch", "Emissions", "Losses", "Model"),
    "core.padded": ("Padded",),
    "core.term": ("Term",),
    "recognizer": ("Recognizer", "Transcript", "Word", "load"),
}


def __getattr__(name: str) -> Any:
    """Imports on first use, so that `jaxspeech --help` does not wait for JAX."""
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"jaxspeech.{module}"), name)
    raise AttributeError(f"module 'jaxspeech' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
