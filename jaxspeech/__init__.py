"""Speech recognition in JAX and Flax. The names in `__all__` and `jaxspeech.testing` are the public API."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxspeech.api.evaluation import evaluate as evaluate
    from jaxspeech.api.exporting import export_model as export_model
    from jaxspeech.api.run import Run as Run
    from jaxspeech.api.training import train as train
    from jaxspeech.core.errors import InputError as InputError
    from jaxspeech.core.keys import Keys as Keys, fold as fold
    from jaxspeech.core.model import Batch as Batch, Emissions as Emissions, Model as Model
    from jaxspeech.core.padded import Padded as Padded
    from jaxspeech.core.parameters import Pretrained as Pretrained
    from jaxspeech.core.policy import always_float32 as always_float32
    from jaxspeech.core.shown import Histogram as Histogram, Images as Images, Sound as Sound, Table as Table
    from jaxspeech.core.term import Term as Term, global_value_and_grad as global_value_and_grad
    from jaxspeech.core.trainable import Losses as Losses, Rows as Rows, Trainable as Trainable
    from jaxspeech.inference.encoder import Encoder as Encoder, load_encoder as load_encoder
    from jaxspeech.inference.recognizer import Recognizer as Recognizer, load as load
    from jaxspeech.inference.recordings.sources import read_audio as read_audio
    from jaxspeech.inference.stream import Stream as Stream
    from jaxspeech.inference.transcript import (
        Alternative as Alternative,
        Notice as Notice,
        Transcript as Transcript,
        Word as Word,
    )
    from jaxspeech.io.determinism import make_deterministic as make_deterministic
    from jaxspeech.models.ctc import CtcModel as CtcModel
    from jaxspeech.nn.attention import DotProductAttention as DotProductAttention
    from jaxspeech.nn.images import Convolution as Convolution, GroupNorm as GroupNorm
    from jaxspeech.nn.layers import (
        Embedding as Embedding,
        LayerNorm as LayerNorm,
        Linear as Linear,
        gelu as gelu,
    )
    from jaxspeech.ops.dropout import dropout as dropout
    from jaxspeech.ops.paths.bigram import BackoffBigram as BackoffBigram, Bigram as Bigram
    from jaxspeech.ops.paths.forward_backward import (
        PathSum as PathSum,
        forward_backward as forward_backward,
        mmi_loss as mmi_loss,
    )
    from jaxspeech.ops.paths.graph import Graph as Graph
    from jaxspeech.ops.transducer.exact import rnnt_loss as rnnt_loss, tdt_loss as tdt_loss
    from jaxspeech.ops.transducer.pruned import pruned_rnnt_loss as pruned_rnnt_loss
    from jaxspeech.report.error_rates import ErrorRates as ErrorRates
    from jaxspeech.report.writing import write_report as write_report
    from jaxspeech.training.custom.fit import Fitted as Fitted, fit as fit
    from jaxspeech.training.custom.store import restore as restore

_HOMES = {
    "core.errors": ("InputError",),
    "core.keys": ("Keys", "fold"),
    "core.model": ("Batch", "Emissions", "Model"),
    "core.padded": ("Padded",),
    "core.parameters": ("Pretrained",),
    "core.policy": ("always_float32",),
    "core.shown": ("Histogram", "Images", "Sound", "Table"),
    "core.term": ("Term", "global_value_and_grad"),
    "core.trainable": ("Losses", "Rows", "Trainable"),
    "io.determinism": ("make_deterministic",),
    "models.ctc": ("CtcModel",),
    "nn.attention": ("DotProductAttention",),
    "nn.images": ("Convolution", "GroupNorm"),
    "nn.layers": ("Embedding", "LayerNorm", "Linear", "gelu"),
    "ops.dropout": ("dropout",),
    "ops.paths.bigram": ("BackoffBigram", "Bigram"),
    "ops.paths.forward_backward": ("PathSum", "forward_backward", "mmi_loss"),
    "ops.paths.graph": ("Graph",),
    "ops.transducer.exact": ("rnnt_loss", "tdt_loss"),
    "ops.transducer.pruned": ("pruned_rnnt_loss",),
    "training.custom.fit": ("Fitted", "fit"),
    "training.custom.store": ("restore",),
    "inference.recognizer": ("Recognizer", "load"),
    "inference.stream": ("Stream",),
    "inference.transcript": ("Alternative", "Notice", "Transcript", "Word"),
    "inference.encoder": ("Encoder", "load_encoder"),
    "inference.recordings.sources": ("read_audio",),
    "report.error_rates": ("ErrorRates",),
    "report.writing": ("write_report",),
    "api.evaluation": ("evaluate",),
    "api.exporting": ("export_model",),
    "api.run": ("Run",),
    "api.training": ("train",),
}
__all__ = sorted(name for names in _HOMES.values() for name in names)


def __getattr__(name: str) -> Any:
    """Imports on first use, so that `jaxspeech --help` does not wait for JAX."""
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"jaxspeech.{module}"), name)
    raise AttributeError(f"module 'jaxspeech' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
