"""Prints each family's FLOPs, memory traffic, kernels and memory, compiled for H100s. Nothing is run.

It needs JAX's CUDA plug-in but no GPU; docs/speed.md says how to install it.
"""

import argparse
import os

import jax
import numpy as np
from jax.experimental import topologies
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from benchmarks.h100.models import MODELS, ROWS
from benchmarks.h100.program import count
from jaxspeech.core.parameters import Structure
from jaxspeech.core.policy import Precision
from jaxspeech.data.plan import Bucket
from jaxspeech.ops.forms import forms_for
from jaxspeech.training.config import OptimizerConfig
from jaxspeech.training.monitor.flops import count_flops
from jaxspeech.training.optimizer import make_optimizer, make_schedule
from jaxspeech.training.speech.batching import empty_row
from jaxspeech.training.step import TrainStep, initial_state

# These are the rates that an H100 SXM sustains in bfloat16, a little under its maker's figures.
_FLOPS, _BYTES = 800e12, 3e12
_DEVICE = {
    "cuda_compute_capability": "{major: 9 feature_extension: ACCELERATED_FEATURES}",
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "device_memory_size": 79 * 2**30,
    "memory_bandwidth": 3350 * 10**9,
    "l2_cache_size": 50 * 2**20,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "shared_memory_per_block": 48 * 1024,
    "shared_memory_per_block_optin": 227 * 1024,
    "shared_memory_per_core": 228 * 1024,
    **{f"registers_per_{unit}_limit": 2**16 for unit in ("core", "block")},
    **{f"block_dim_limit_{axis}": size for axis, size in (("x", 2**31 - 1), ("y", 65535), ("z", 65535))},
    **{f"thread_dim_limit_{axis}": size for axis, size in (("x", 1024), ("y", 1024), ("z", 64))},
    **{f"{part}_version": '"12.8.0"' for part in ("driver", "runtime", "compile_time_toolkit")},
    "dnn_version": '"9.10.0"',
}
_COLUMNS = (
    "Model",
    "Work",
    "GPUs",
    "TFLOP",
    "Traffic, GB",
    "Kernels",
    "Memory, GB",
    "Exchanged, GB",
    "Utilisation at most",
)


def _mesh(size):
    fields = " ".join(f"{name}: {value}" for name, value in _DEVICE.items())
    device = f'platform_name: "CUDA" dnn_version_info {{major: 9}} gpu_device_info {{{fields}}}'
    topology = topologies.get_topology_desc(platform="cuda", target_config=device, topology=f"1x1x{size}")
    return Mesh(np.array(topology.devices), ("data",))


def _traced(case, work, mesh):
    """Traces the work on `ROWS` rows for each device."""
    structure = Structure(case.model, Precision.parse("bf16"))
    whole = NamedSharding(mesh, PartitionSpec())
    parameters = {
        name: jax.ShapeDtypeStruct(shape, np.float32, sharding=whole)
        for name, shape in structure.shapes.items()
    }

    def batch(*leading):
        rows = NamedSharding(mesh, PartitionSpec(*[None] * len(leading), "data"))
        return jax.tree.map(
            lambda row: jax.ShapeDtypeStruct(
                (*leading, ROWS * mesh.size, *row.shape[1:]), row.dtype, sharding=rows
            ),
            empty_row(Bucket(ROWS, case.seconds * case.model.sample_rate, case.labels), case.model.needs),
        )

    if work == "encoder":
        encode = jax.jit(lambda parameters, audio: structure.bind(parameters).encoder_states(audio).final)
        return encode.trace(parameters, batch().audio)
    trained = {name: parameters.pop(name) for name in structure.trainable(case.frozen)}
    schedule = make_schedule(settings := OptimizerConfig(), 1000)
    optimizer = make_optimizer(settings, schedule)
    state = jax.eval_shape(lambda trained: initial_state(trained, optimizer, False), trained)
    state = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=whole), state)
    step = TrainStep(structure, optimizer, schedule, 0, mesh.abstract_mesh, 0.0).train_step
    return jax.jit(step, donate_argnums=0, out_shardings=whole).trace(state, parameters, batch(1))


def _row(traced, devices, largest):
    # Without a device, XLA cannot choose tiles for its Triton products, so all go to cuBLAS.
    compiled = traced.lower().compile({"xla_gpu_enable_triton_gemm": False})
    flops, counts, memory = (
        count_flops(traced) / devices,
        count(compiled.as_text()),
        compiled.memory_analysis(),
    )
    held = memory.argument_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes
    traffic, gigabytes = counts.traffic.total(), (held + memory.temp_size_in_bytes) / 1e9
    bound = min(1, (flops / _FLOPS) / (traffic / _BYTES))
    figures = f"{flops / 1e12:.1f} | {traffic / 1e9:.1f} | {counts.launches.total():,} | {gigabytes:.1f}"
    details = [
        f"\n    {moved / 1e9:.1f} GB in {counts.launches[name]} launches: {name}"
        for name, moved in counts.traffic.most_common(largest)
    ]
    return f"{figures} | {counts.exchanged / 1e9:.1f} | {bound:.0%} |{''.join(details)}"


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.h100", description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--work", nargs="+", choices=("encoder", "step"), default=["encoder", "step"])
    parser.add_argument("--gpus", nargs="+", type=int, default=[1, 8])
    parser.add_argument("--largest", type=int, default=0, help="list this many kernels that move the most")
    options = parser.parse_args()
    jax.config.update("jax_platforms", os.environ.get("JAX_PLATFORMS", "cpu"))
    print(f"Compiled, not run. Figures are for each GPU, with {ROWS} rows on each, in bfloat16.")
    print("The fused kernels and library calls count as their operands and results.")
    print("A loop of unknown length counts as one turn, and every product goes to cuBLAS.")
    print(f"Utilisation is of {_FLOPS / 1e12:g} TFLOP/s, with memory at {_BYTES / 1e12:g} TB/s.\n")
    print(f"| {' | '.join(_COLUMNS)} |\n{'|---' * len(_COLUMNS)}|")
    for name in options.models:
        for work in options.work:
            for devices in options.gpus:
                with forms_for("gpu"):
                    with jax.sharding.use_abstract_mesh((mesh := _mesh(devices)).abstract_mesh):
                        traced = _traced(MODELS[name](), work, mesh)
                    row = _row(traced, devices, options.largest)
                print(f"| {name} | {work} | {devices} | {row}", flush=True)


if __name__ == "__main__":
    main()
