import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxspeech import Convolution, DotProductAttention, GroupNorm, InputError, Linear, Pretrained
from jaxspeech.core.lora import Lora
from jaxspeech.core.parameters import Structure, pretrained_parameters
from jaxspeech.core.policy import FLOAT32, Precision, product_dtypes
from jaxspeech.nn.lora import adapted, merged
from jaxspeech.ops import image_convolution as forms

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def randomized(structure):
    return {name: normal(*shape) for name, shape in structure.shapes.items()}


@pytest.mark.parametrize(
    ("form", "shape", "size", "stride", "padding"),
    [
        ("winograd", (2, 16, 20), 3, 1, (1, 1)),
        ("patches", (2, 5, 6), 3, 1, (1, 1)),
        ("patches", (1, 17, 18), 1, 1, (0, 0)),
        ("native", (1, 17, 18), 3, 1, (1, 1)),
        ("native", (2, 8, 6), 3, 2, (0, 1)),
    ],
)
def test_each_form_of_convolution_has_xlas_values_and_gradients(
    form, shape, size, stride, padding, monkeypatch
):
    for name, value in {"_MANY_PLACES": 320, "_MANY_CHANNELS": 3, "_STRIP_TILES": 10}.items():
        monkeypatch.setattr(forms, name, value)
    monkeypatch.setattr(forms, "devices_in_use", lambda: 1)
    operands = normal(*shape, 3), normal(size, size, 3, 5)

    def ours(images, kernel):
        return forms.image_convolution(images, kernel, FLOAT32, stride, padding)

    def plain(images, kernel):
        axes = ("NHWC", "HWIO", "NHWC")
        return jax.lax.conv_general_dilated(
            images, kernel, (stride,) * 2, [padding] * 2, dimension_numbers=axes
        )

    def with_gradients(function):
        return jax.jit(
            lambda *both: (function(*both), jax.grad(lambda *x: jnp.sin(function(*x)).sum(), (0, 1))(*both))
        )

    program = str(jax.make_jaxpr(ours)(*operands))
    assert ("scan" in program, "conv_general" in program) == (form == "winograd", form == "native")
    found, expected = (jax.tree.leaves(with_gradients(each)(*operands)) for each in (ours, plain))
    for one, other in zip(found, expected, strict=True):
        assert np.linalg.norm(one - other) < 1e-4 * np.linalg.norm(other)


def test_a_convolution_follows_the_policy_and_merges_its_adapter():
    layer, lora, images = Convolution(3, 4, stride=2), Lora(2), normal(2, 6, 6, 3)
    parameters = randomized(structure := Structure(adapted(layer, lora)))
    plain = {
        name.lstrip("."): each
        for name, each in merged({f".{k}": v for k, v in parameters.items()}, lora).items()
    }
    np.testing.assert_allclose(
        structure.bind(parameters)(images), Structure(layer).bind(plain)(images), atol=1e-4
    )
    half = Structure(adapted(layer, lora), Precision.parse("f16"))
    program = jax.make_jaxpr(jax.grad(lambda weights: half.bind(weights)(images).sum()))(parameters)
    assert {dtype for _, dtypes in product_dtypes(program.jaxpr) for dtype in dtypes} == {"float16"}


@pytest.mark.parametrize(("padding", "side"), [(None, 8), (0, 6), (2, 10), ((0, 1), 7)])
def test_padding_is_a_number_or_a_pair(padding, side):
    layer = (structure := Structure(Convolution(3, 4, padding=padding))).bind(randomized(structure))
    assert jax.eval_shape(layer, normal(1, 8, 8, 3)).shape == (1, side, side, 4)


def test_group_norm_is_exact_far_from_zero():
    parameters, images = randomized(structure := Structure(GroupNorm(6, 2))), 300 + normal(2, 4, 5, 6)
    grouped = images.astype(float).reshape(2, 20, 2, 3)
    normed = (grouped - grouped.mean((1, 3), keepdims=True)) / np.sqrt(
        grouped.var((1, 3), keepdims=True) + 1e-5
    )
    expected = normed.reshape(images.shape) * parameters["scale"] + parameters["bias"]
    np.testing.assert_allclose(jax.jit(structure.bind(parameters))(images), expected, atol=3e-4)


def test_attention_is_jaxs_and_ignores_what_is_masked():
    query, key, value, mask = (
        normal(2, 5, 8),
        normal(2, 5, 8),
        normal(2, 5, 8),
        np.arange(5) < np.array([[5], [3]]),
    )
    heads = (each.reshape(2, 5, 2, 4) for each in (query, key, value))
    expected = jax.nn.dot_product_attention(*heads, mask=mask[:, None, None], is_causal=True)
    key[~mask] = value[~mask] = np.nan
    attend = jax.jit(DotProductAttention(2, causal=True))
    np.testing.assert_allclose(attend(query, key, value, mask), expected.reshape(query.shape), atol=1e-5)
    with pytest.raises(TypeError):
        attend(query, key, value, mask.astype(np.float32))


def test_a_pretrained_module_is_a_base_only_once_it_has_weights_that_fit():
    class Head(Pretrained):
        def __init__(self):
            self.layer = Linear(2, 3, bias=False)

    assert not pretrained_parameters(Head())
    loaded = Head().with_weights({"layer.kernel": np.ones((2, 3), np.float16)}, "here")
    assert loaded.source == "here" and pretrained_parameters(loaded)["layer.kernel"].dtype == np.float32
    with pytest.raises(InputError, match=r"here: layer.kernel is \(3, 2\)"):
        Head().with_weights({"layer.kernel": np.ones((3, 2))}, "here")
