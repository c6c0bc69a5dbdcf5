"""What a model has to know about sharded parameters."""

import jax
from jaxtyping import Array

# The mesh axis has this name only when the trainer shards the parameters over it.
FSDP_AXIS = "jaxspeech_fsdp"


def gathered(parameter: Array) -> Array:
    """The whole parameter on every device. Left to choose, XLA may move the activations instead."""
    if FSDP_AXIS not in jax.sharding.get_abstract_mesh().axis_names:
        return parameter
    whole: Array = jax.lax.with_sharding_constraint(parameter, jax.sharding.PartitionSpec())
    return whole
