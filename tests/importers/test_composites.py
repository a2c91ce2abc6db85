"""Each composite, evaluated by the reference, against torch's own operator."""

import numpy as np
import pytest

from fuzzir.errors import UnsupportedError
from fuzzir.importers.builder import ModelBuilder
from fuzzir.importers.composites import elementwise, image, network, reduction, shape
from fuzzir.importers.composites.image import Window
from fuzzir_compiler import ir
from fuzzir_oracles import Reference

torch = pytest.importorskip("torch")
F = torch.nn.functional


def normal(*sizes):
    return np.random.default_rng(sum(sizes)).normal(size=sizes) * 3


def assert_agrees(composite, expected, *arrays, symbolic=()):
    """The sizes in `symbolic` become variables."""
    b = ModelBuilder({}, {})
    shapes = [tuple(ir.var(f"n{s}") if s in symbolic else s for s in x.shape) for x in arrays]
    types = [ir.TensorType(sizes, x.dtype.name) for sizes, x in zip(shapes, arrays, strict=True)]
    module = ir.Module((b.finish(composite(b, *(b.param("x", each) for each in types))),))
    ir.verify(module)
    bounds = Reference(module)(*arrays, *(data.array() for data in b.weights.values()))
    wanted = expected(*map(torch.from_numpy, arrays)).numpy()
    for end in (bounds.lo, bounds.hi):
        np.testing.assert_allclose(end.astype(bounds.dtype), wanted, 1e-9, 1e-9, strict=True)


def window(sizes, stride=1, padding=0, dilation=1, output_padding=0):
    each = [stride, padding, padding - output_padding, dilation]
    return Window(sizes, *([n] * len(sizes) for n in each))


@pytest.mark.parametrize(
    ("composite", "expected"),
    [
        (elementwise.tanh_gelu, lambda x: F.gelu(x, approximate="tanh")),
        (elementwise.elu, F.elu),
        (elementwise.selu, F.selu),
        (lambda b, x: elementwise.celu(b, x, 2.0), lambda x: F.celu(x, 2.0)),
        (elementwise.hard_sigmoid, F.hardsigmoid),
        (elementwise.hard_swish, F.hardswish),
        (elementwise.mish, F.mish),
        (lambda b, x: reduction.log_sum_exp(b, x, [0], False), lambda x: x.logsumexp(0)),
        (lambda b, x: shape.padded(b, x, [-1, 2, 1, -2]), lambda x: F.pad(x, (1, -2, -1, 2))),
        (
            lambda b, x: shape.padded(b, x, [0, 0, 2, 1], "wrap"),
            lambda x: F.pad(x, (2, 1), "circular"),
        ),
        (lambda b, x: shape.sliced(b, x, 0, 1, ir.var("n5")), lambda x: x[1:5]),
        (lambda b, x: shape.arange(b, ir.var("n7"), 1, -2), lambda x: torch.arange(7, 1, -2)),
        (lambda b, x: shape.size_tensor(b, 1 - 3 * ir.var("n7") // 2), lambda x: torch.tensor(-9)),
    ],
)
def test_formulas_and_shapes(composite, expected):
    assert_agrees(composite, expected, normal(7, 5), symbolic=(7, 5))


def test_gather_along_takes_fewer_rows_than_there_are():
    indices = np.int64([[3, 0], [1, 1]])
    gather = lambda b, *xs: shape.gather_along(b, *xs, 1)  # noqa: E731
    assert_agrees(gather, lambda x, i: x.gather(1, i), normal(3, 4), indices, symbolic=[4])


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bij,bjk->bki", [(2, 3, 4), (1, 4, 5)]),
        ("...ii->...i", [(2, 3, 3)]),
        ("ii", [(4, 4)]),
        ("ba,c...,ad", [(2, 3), (4, 2), (3, 5)]),
        ("i,j->", [(2,), (3,)]),
    ],
)
def test_einsum(equation, shapes):
    assert_agrees(
        lambda b, *xs: reduction.einsum(b, equation, xs),
        lambda *xs: torch.einsum(equation, *xs),
        *(normal(*each) for each in shapes),
        symbolic=[3],
    )


@pytest.mark.parametrize("equation", ["ij->k", "i", "ij,jk", "i..j", "ij->ii"])
def test_an_equation_that_does_not_fit_is_refused(equation):
    b = ModelBuilder({}, {})
    with pytest.raises(UnsupportedError, match="does not fit"):
        reduction.einsum(b, equation, [b.param("x", ir.TensorType((2, 2), "float32"))])


@pytest.mark.parametrize("mask", [None, "boolean", "additive"])
def test_attention_with_grouped_heads_and_a_row_that_sees_nothing(mask):
    seen = np.tri(3, 5, -1, dtype=bool)
    masks = {None: [], "boolean": [seen], "additive": [np.where(seen, normal(3, 5), -np.inf)]}
    assert_agrees(
        lambda b, *xs: network.attention(b, *xs, causal=not mask),
        lambda *xs: F.scaled_dot_product_attention(*xs, is_causal=not mask, enable_gqa=True),
        *(normal(1, 4, 3, 6), normal(1, 2, 5, 6), normal(1, 2, 5, 7), *masks[mask]),
        symbolic=[3, 5],
    )


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_convolutions(rank):
    x, taps = normal(2, 4, *(6, 5, 7)[:rank]), (3, 2, 2)[:rank]
    assert_agrees(
        lambda b, *xs: image.convolution(b, *xs, window(taps, 2, 1, 2), 2),
        lambda *xs: getattr(F, f"conv{rank}d")(*xs, 2, 1, 2, 2),
        *(x, normal(6, 2, *taps), normal(6)),
    )
    assert_agrees(
        lambda b, *xs: image.transposed_convolution(b, *xs, window(taps, 2, 2, 1, 1), 2),
        lambda *xs: getattr(F, f"conv_transpose{rank}d")(*xs, 2, 2, 1, 2),
        *(x, normal(4, 3, *taps), normal(6)),
    )


@pytest.mark.parametrize("ceil", [False, True])
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_pools(rank, ceil):
    x, taps = normal(1, 2, *(6, 5, 7)[:rank]), (3, 2, 4)[:rank]
    assert_agrees(
        lambda b, x: image.max_pool(b, x, window(taps, 2, 1), ceil=ceil),
        lambda x: getattr(F, f"max_pool{rank}d")(x, taps, 2, 1, ceil_mode=ceil),
        x,
    )
    for counted in (False, True):
        assert_agrees(
            lambda b, x, counted=counted: image.average_pool(
                b, x, window(taps, 2, 1), ceil=ceil, count_padding=counted
            ),
            lambda x, counted=counted: getattr(F, f"avg_pool{rank}d")(x, taps, 2, 1, ceil, counted),
            x,
        )


@pytest.mark.parametrize("sizes", [(1, 1), (3, 5), (4, 2)])
def test_adaptive_pools(sizes):
    assert_agrees(
        lambda b, x: image.adaptive_pool(b, x, sizes, "mean"),
        lambda x: F.adaptive_avg_pool2d(x, sizes),
        normal(1, 2, 6, 5),
    )
