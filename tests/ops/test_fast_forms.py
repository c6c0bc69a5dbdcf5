"""Each speed trick against the plain form that it stands for, gradients included."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh

from jaxspeech import Keys, Padded
from jaxspeech.core.parameters import Structure
from jaxspeech.core.policy import FLOAT32, Precision
from jaxspeech.nn.layers import Linear, gelu
from jaxspeech.nn.subsampling import halved
from jaxspeech.ops.attention.attend import attend
from jaxspeech.ops.attention.relative import by_key_position
from jaxspeech.ops.attention.scores import Scores
from jaxspeech.ops.convolution import depthwise_convolution, grouped_convolution, strided_convolution
from jaxspeech.ops.dropout import dropout
from jaxspeech.ops.forms import forms_for
from jaxspeech.ops.native_convolution import native_convolution
from jaxspeech.ops.product import linear, product, shallow_linear
from jaxspeech.ops.update import updated_if
from jaxspeech.ops.windows import map_spans, windows


def assert_same(fast, plain, *shapes):
    generator = np.random.default_rng(0)
    arguments = [generator.standard_normal(shape, np.float32) for shape in shapes]
    cotangent = generator.standard_normal(jax.eval_shape(plain, *arguments).shape, np.float32)

    def both_passes(function):
        value, backward = jax.vjp(function, *arguments)
        return value, *backward(cotangent)

    for found, expected in zip(*jax.jit(lambda: (both_passes(fast), both_passes(plain)))(), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)


def whole(values):
    return Padded(values, jnp.full(len(values), values.shape[1]))


def native(values, kernel, groups):
    edges = [(len(kernel) // 2, (len(kernel) - 1) // 2)]
    return jax.lax.conv_general_dilated(
        values, kernel, (1,), edges, dimension_numbers=("NWC", "WIO", "NWC"), feature_group_count=groups
    )


@pytest.fixture(params=["cpu", "gpu"])
def each_backends_form(request, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: request.param)


@pytest.mark.parametrize(("taps", "time"), [(5, 19), (16, 3)])
def test_grouped_convolution(taps, time, each_backends_form):
    assert_same(
        lambda values, kernel: grouped_convolution(whole(values), kernel, FLOAT32).values,
        lambda values, kernel: native(values, kernel.transpose(1, 2, 0, 3).reshape(taps, 3, 6), 2),
        (2, time, 6),
        (2, taps, 3, 3),
    )


@pytest.mark.parametrize("taps", [4, 7])
def test_depthwise_convolution(taps, each_backends_form):
    assert_same(
        lambda values, kernel: depthwise_convolution(whole(values), kernel).values,
        lambda values, kernel: native(values, kernel[:, None], 3),
        (2, 9, 3),
        (taps, 3),
    )


@pytest.mark.parametrize(("size", "stride"), [(3, 2), (2, 2), (10, 4), (2, 5)])
def test_windows_whole_and_in_spans(size, stride):
    def plain(values):
        return values[:, np.arange(0, 47 - size + 1, stride)[:, None] + np.arange(size)]

    assert_same(
        lambda values: map_spans(lambda span: windows(span, size, stride), values, size, stride, 25),
        plain,
        (2, 47, 3),
    )


def test_product():
    equation = "bhqd,bhdr->bhqr"
    assert_same(
        lambda a, b: product(equation, a, b, FLOAT32),
        lambda a, b: jnp.einsum(equation, a, b),
        (2, 3, 4, 5),
        (2, 3, 5, 6),
    )


def test_bfloat16_products_of_transposed_arrays_are_right_and_compile_to_bfloat16():
    """Small whole numbers, which bfloat16 holds exactly. A traced dtype does not show what XLA widens."""
    generator, policy = np.random.default_rng(0), Precision.parse("bf16").default
    left, right, cotangent = generator.integers(-4, 5, (3, 2, 96, 96)).astype(np.float32)

    def both_passes(multiply, left, right, cotangent):
        value, backward = jax.vjp(lambda a, b: multiply(a.mT, b.mT).mT, left, right)
        return value, *backward(cotangent)

    def compiled(function):
        return jax.jit(function).lower(left, right, cotangent).compile()

    def operand_dtypes(program):
        text = program.as_text()
        operands = re.findall(r" dot\((%[\w.-]+), ", text)
        return {re.search(rf"{re.escape(name)} = (\w+)", text)[1] for name in operands}

    ours = compiled(lambda *arrays: both_passes(lambda a, b: product("bni,bio->bno", a, b, policy), *arrays))
    for found, expected in zip(
        ours(left, right, cotangent), both_passes(jnp.matmul, left, right, cotangent), strict=True
    ):
        np.testing.assert_array_equal(found, expected)
    plainest = compiled(
        lambda a, b, _: jnp.matmul(*policy.cast_to_compute((a, b)), preferred_element_type="float32")
    )
    assert operand_dtypes(ours) == operand_dtypes(plainest)


def test_a_product_of_a_constant_and_a_varying_array_has_gradients_under_shard_map():
    rows, kernel, mesh = np.float32(np.arange(8).reshape(4, 2)), jnp.ones((2, 3)), Mesh(jax.devices(), "rows")
    gradient = jax.grad(lambda kernel, own: linear(own, kernel, FLOAT32).sum())
    found = jax.shard_map(gradient, mesh=mesh, in_specs=(jax.P(), jax.P("rows")), out_specs=jax.P())(
        kernel, rows
    )
    np.testing.assert_array_equal(found, [[12] * 3, [16] * 3])


def test_a_wide_linear_layer():
    assert_same(lambda inputs, kernel: linear(inputs, kernel, FLOAT32), jnp.matmul, (2, 3, 512), (512, 520))


@pytest.mark.parametrize(("taps", "time"), [(3, 3), (3, 9), (3, 12), (2, 7)])
def test_strided_convolution(taps, time, each_backends_form):
    assert_same(
        lambda values, kernel: strided_convolution(values, kernel, 2, FLOAT32),
        lambda values, kernel: jax.lax.conv_general_dilated(
            values, kernel.reshape(taps, 3, 4), (2,), "VALID", dimension_numbers=("NWC", "WIO", "NWC")
        ),
        (2, time, 3),
        (taps * 3, 4),
    )


def test_subsampling_convolution(each_backends_form):
    structure = Structure(Linear(27, 4))
    layouts = ("NHWC", "HWIO", "NHWC")

    def plain(image, kernel, bias):
        square = kernel.reshape(3, 3, 3, 4)
        return jax.lax.conv_general_dilated(image, square, (2, 2), "VALID", dimension_numbers=layouts) + bias

    assert_same(
        lambda image, kernel, bias: halved(structure.bind({"kernel": kernel, "bias": bias}), image),
        plain,
        (2, 8, 5, 3),
        (27, 4),
        (4,),
    )


def test_shallow_linear(each_backends_form):
    assert_same(shallow_linear, jnp.matmul, (2, 5, 3), (3, 4))


@pytest.mark.parametrize(("precision", "narrow"), [("bf16", False), ("bf16", True), ("f16", True)])
@pytest.mark.parametrize("kind", ["product", "convolution"])
def test_on_an_accelerator_only_narrow_bfloat16_results_are_rounded(kind, precision, narrow):
    """257 products of 16 by 16 add up to a number that bfloat16 cannot hold, and that overflows float16."""
    policy, inputs = Precision.parse(precision).default, jnp.full((1, 257, 257), 16.0)

    def run(kernel):
        if kind == "product":
            return linear(inputs, kernel, policy, narrow)
        return native_convolution(inputs, kernel[None], policy, narrow=narrow)

    with forms_for("gpu"):
        outputs, backward = jax.vjp(run, inputs[0, :, :1])
        assert (backward(inputs[..., :1])[0] == 257 * 256).all()
    assert (outputs == (256 if narrow and precision == "bf16" else 257) * 256).all()


def test_gelu():
    assert_same(
        lambda values: gelu(3 * values), lambda values: jax.nn.gelu(3 * values, approximate=False), (200,)
    )


@pytest.mark.parametrize("time", [1, 5])
def test_relative_shift(time):
    query, key = np.indices((time, time))
    assert_same(
        by_key_position, lambda scores: scores[:, :, query, time - 1 - (query - key)], (2, 1, time, 2 * time)
    )


@pytest.mark.parametrize("rate", [0.0, 0.3])
def test_attention(rate):
    keys = Keys.derive(0, 0, jnp.arange(2))
    mask = jnp.arange(5) < jnp.array([[5], [2]])

    def plain(query, key, values):
        return dropout(jax.nn.softmax(query @ key.mT, where=mask[:, None, None]), rate, keys) @ values

    assert_same(
        lambda query, key, values: attend(Scores(query, key), values, mask, FLOAT32, rate, keys),
        plain,
        (2, 2, 6, 4),
        (2, 2, 5, 4),
        (2, 2, 5, 3),
    )


def test_attention_to_nothing_is_zero_with_zero_gradients():
    nothing = jnp.zeros((1, 4), bool)
    assert_same(
        lambda scores, values: attend(Scores(scores, scores), values, nothing, FLOAT32),
        lambda _, values: 0 * values,
        (1, 2, 4, 4),
        (1, 2, 4, 3),
    )


def test_an_update_that_is_left_out_leaves_no_trace(each_backends_form):
    run = jax.jit(lambda wanted, step: updated_if(wanted, lambda old: {"a": old["a"] + step}, {"a": 1.0}))
    assert (run(True, 2.0), run(False, np.nan)) == ({"a": 3.0}, {"a": 1.0})
