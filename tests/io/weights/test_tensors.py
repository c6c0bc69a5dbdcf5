import json

import jax
import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

from jaxspeech.core.errors import InputError
from jaxspeech.io.weights.tensors import (
    make_resident,
    read_tensors,
    read_transformers_tensors,
    stack_resident,
    write_tensors,
)

GRID = np.arange(12, dtype=np.float32).reshape(3, 4)
TENSORS = {
    "transposed": GRID.T,
    "strided": GRID[::-1, ::2],
    "bfloat16": GRID.astype(ml_dtypes.bfloat16),
    "scalar": np.array(3, np.int64),
    "empty": np.zeros((0, 2), np.float16),
    "mask": GRID > 4,
}


@pytest.mark.parametrize("read", [read_tensors, safetensors.numpy.load_file])
def test_written_tensors_read_back_exactly(tmp_path, read):
    write_tensors(tmp_path / "a.safetensors", TENSORS)
    tensors = read(tmp_path / "a.safetensors")
    assert tensors.keys() == TENSORS.keys()
    for name, expected in TENSORS.items():
        np.testing.assert_array_equal(tensors[name], expected, strict=True)


def test_writing_is_deterministic_and_leaves_one_ordinary_file(tmp_path):
    first, second, ordinary = paths = [tmp_path / name for name in "abc"]
    write_tensors(first, TENSORS)
    write_tensors(second, dict(reversed(TENSORS.items())))
    ordinary.touch()
    assert first.read_bytes() == second.read_bytes()
    assert first.stat().st_mode == ordinary.stat().st_mode
    assert sorted(tmp_path.iterdir()) == paths


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "cannot be read"),
        (b"", "truncated"),
        (safetensors.numpy.save({"a": GRID})[:-4], "truncated"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_a_bad_file_is_named(tmp_path, content, message):
    if content is not None:
        (tmp_path / "a.safetensors").write_bytes(content)
    with pytest.raises(InputError, match=rf"a\.safetensors: .*{message}"):
        read_tensors(tmp_path / "a.safetensors")


def write_shards(folder, weight_map):
    write_tensors(folder / "one.safetensors", {"a": GRID})
    write_tensors(folder / "two.safetensors", {"b": GRID})
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))


def test_shards_are_joined_and_preferred_to_a_pytorch_file(tmp_path):
    write_shards(tmp_path, {"a": "one.safetensors", "b": "two.safetensors"})
    (tmp_path / "pytorch_model.bin").touch()
    assert read_transformers_tensors(tmp_path).keys() == {"a", "b"}


@pytest.mark.parametrize(
    ("weight_map", "message"),
    [
        ({"b": "one.safetensors"}, "'b' is not in"),
        ({"a": "../one.safetensors"}, "same folder"),
        (None, "map"),
    ],
)
def test_a_wrong_index_is_refused(tmp_path, weight_map, message):
    write_shards(tmp_path, weight_map)
    with pytest.raises(InputError, match=message):
        read_transformers_tensors(tmp_path)


def test_a_folder_without_weights_is_refused(tmp_path):
    with pytest.raises(InputError, match="holds no weights"):
        read_transformers_tensors(tmp_path)


def test_tensors_outlive_their_file_and_reach_the_cpu_without_a_copy(tmp_path):
    large = np.arange(50_000, dtype=np.float32).reshape(100, -1)
    write_tensors(path := tmp_path / "model.safetensors", {"a": large, "b": -large, "c": GRID})
    read, mapped = read_tensors(path), read_transformers_tensors(tmp_path)
    assert not mapped["a"].flags.owndata and not mapped["a"].flags.writeable
    kept = make_resident({"stack": stack_resident([mapped.pop("a").T, mapped.pop("b").T]), **mapped})
    path.write_bytes(bytes(path.stat().st_size))
    np.testing.assert_array_equal(kept["stack"], np.stack([large.T, -large.T]), strict=True)
    assert (kept["c"] == GRID).all() and (read["a"] == large).all()
    for array in (kept["stack"], read["a"]):
        assert jax.device_put(array, jax.devices("cpu")[0]).unsafe_buffer_pointer() == array.ctypes.data


@pytest.mark.parametrize("shape", [(), (5,), (1, 1), (300, 7), (7, 300), (256, 128), (3, 4, 5)])
def test_transposed_arrays_are_copied_and_stacked_as_numpy_would(shape):
    layers = [each.T for each in np.random.default_rng(0).random((3, *shape))]
    np.testing.assert_array_equal(stack_resident(layers), np.stack(layers))
    np.testing.assert_array_equal(make_resident({"a": np.asarray(layers[0])})["a"], layers[0])
