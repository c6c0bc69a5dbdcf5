"""The checks that one device gives the right numbers: the model contract, and the fused kernels."""

from collections.abc import Iterator, Sequence
from functools import partial

from jaxspeech.core.policy import Precision
from jaxspeech.doctor.findings import Check, Failed, Skipped
from jaxspeech.models.zoo import find_family
from jaxspeech.ops.attention.trial import AttentionTrial
from jaxspeech.ops.forms import target
from jaxspeech.ops.kernel_trial import TOLERANCE, Trial, is_too_old, kernel_error
from jaxspeech.ops.transducer.joint import HeadTrial
from jaxspeech.testing import check_model

# These are the sizes in most released models.
_HEAD_DEPTH, _JOINT_WIDTH = 64, 640


def contract_checks(families: Sequence[str]) -> list[Check]:
    def run(name: str) -> str:
        family = find_family(name)
        check_model(family.model(family.examples[0], 7, 2))
        return "padding, batch neighbours, half precision and searches"

    return [Check(f"contract: {find_family(name).name}", partial(run, name)) for name in families]


def kernel_checks() -> Iterator[Check]:
    halves = {"gpu": ("bf16", "f16"), "tpu": ("bf16",)}.get(target(), ())
    policies = [Precision.parse(name).default for name in halves]
    settings = (0.0, False, False), (0.1, True, False), (0.1, False, True)
    attention = [AttentionTrial(policy, _HEAD_DEPTH, *each) for policy in policies for each in settings]
    yield Check("kernel: attention", partial(_try, attention))
    joint = [HeadTrial(policy, _JOINT_WIDTH) for policy in policies if target() == "gpu"]
    yield Check("kernel: transducer joint", partial(_try, joint))


def _try(trials: Sequence[Trial]) -> str:
    if not trials or is_too_old():
        raise Skipped("this device does not use it")
    errors = list(map(kernel_error, trials))
    if wrong := [error for error in errors if not error <= TOLERANCE]:
        raise Failed(f"differs from the unfused form by {wrong[0]:.2g}; models will use that form instead")
    return f"outputs and gradients within {max(errors):.1e} of the unfused form"
