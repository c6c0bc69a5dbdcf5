"""The config keys that every kind of run has. docs/config.md explains each."""

import re
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, ValidationError, ValidatorFunctionWrapHandler, WrapValidator

from jaxspeech.core.bounds import Names, NonNegative, NonNegativeFloat, Positive, PositiveFloat, Rate
from jaxspeech.core.lora import Lora

_DEFAULT_SUMMARIES = {"scalars": 10, "gradient_norms": 100, "inputs": 1000}
_DEFAULT_SUMMARIES |= {"transcripts": 1, "graph": 1, "pipeline": 1, "lineage": 1}
_SUMMARY_PRESETS = {
    "default": _DEFAULT_SUMMARIES,
    "all": _DEFAULT_SUMMARIES | {"weights": 100, "gradients": 100, "pictures": 100},
    "none": {},
}


def _either(forms: str) -> WrapValidator:
    """Returns a pydantic validator that gives one error for a union type, instead of one for each member.

    `forms` describes the accepted values for that error, as in "a number from 1 up, or auto".
    """

    def validate(value: object, handler: ValidatorFunctionWrapHandler) -> Any:
        try:
            return handler(value)
        except ValidationError as error:
            raise ValueError(f"{value!r} is not {forms}") from error

    return WrapValidator(validate)


PositiveOrAuto = Annotated[Positive | Literal["auto"], _either("a number from 1 up, or auto")]
Interval = Annotated[
    Positive | Annotated[str, Field(pattern=r"^([1-9][0-9]* ?)?epochs?$")],
    _either("a number of steps, or of epochs as in 2epochs"),
]


def _in_order(steps: tuple[int, int]) -> tuple[int, int]:
    if steps[0] > steps[1]:
        raise ValueError("the first step is after the last")
    return steps


StepRange = Annotated[
    tuple[Positive, Positive], AfterValidator(_in_order), _either("a first and a last step, as in [10,12]")
]


def epochs_in(interval: str) -> int:
    return int(re.sub(r"\D", "", interval) or 1)


@dataclass(frozen=True)
class OptimizerConfig:
    learning_rate: PositiveFloat = 1e-3
    schedule: Literal["cosine", "linear", "constant", "inverse_sqrt", "tri_stage"] = "cosine"
    warmup_share: Rate = 0.1
    warmup_steps: NonNegative | None = None
    weight_decay: NonNegativeFloat = 0.01
    beta1: Rate = 0.9
    beta2: Rate = 0.98
    epsilon: PositiveFloat = 1e-8
    clip_norm: PositiveFloat | None = 5.0
    clip_value: PositiveFloat | None = None


@dataclass(frozen=True)
class LoopConfig:
    steps: Positive | None = None
    epochs: Positive = 10
    accumulate: PositiveOrAuto = 1
    memory_gb: PositiveFloat | None = None
    sharding: Literal["data", "fsdp"] = "data"
    rematerialize: bool = False
    freeze: Names = ()
    log_every: Positive = 50
    validate_every: Interval = 1000
    save_every: Interval = 1000
    keep_best: NonNegative = 3
    keep_every: Positive | None = None
    patience: Positive | None = None
    max_skipped: Positive = 50
    peak_tflops: PositiveFloat | None = None
    profile: StepRange | None = None


@dataclass(frozen=True)
class SummaryConfig:
    """Which TensorBoard summaries to write, and how often.

    An integer is the interval in steps (for `transcripts`, in validations), and 0 turns that summary off. A
    field left at None takes its value from `preset`.
    """

    preset: Literal["default", "all", "none"] = "default"
    scalars: NonNegative | None = None
    gradient_norms: NonNegative | None = None
    weights: NonNegative | None = None
    gradients: NonNegative | None = None
    inputs: NonNegative | None = None
    pictures: NonNegative | None = None
    transcripts: NonNegative | None = None
    graph: bool | None = None
    pipeline: bool | None = None
    lineage: bool | None = None
    histograms_of: Names = ("*",)
    image_layout: Literal["auto", "NHWC", "NCHW"] = "auto"
    callbacks: Names = ()

    def every(self, kind: str) -> int:
        chosen = getattr(self, kind)
        return int(_SUMMARY_PRESETS[self.preset].get(kind, 0) if chosen is None else chosen)


@dataclass(frozen=True)
class Settings:
    output: str = "runs/run"
    init: str | None = None
    base: str | None = None
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    precision: str = "auto"
    optimizer: OptimizerConfig = field(default_factory=OptimizerConfig)
    train: LoopConfig = field(default_factory=LoopConfig)
    lora: Lora = field(default_factory=Lora)
    summaries: SummaryConfig = field(default_factory=SummaryConfig)
