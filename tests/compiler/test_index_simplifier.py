import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fuzzir_compiler import ir
from fuzzir_compiler.ir.symbolic import maximum, minimum
from fuzzir_compiler.kernel.simplify_indices import simplify_index
from indices import INDICES, POINTS, RANGES, i, j, n
from support import check_pass, ramp


@settings(max_examples=400)
@given(INDICES)
def test_any_index_keeps_its_value(pair):
    index, value = pair
    simpler = simplify_index(index, RANGES)
    assert all(ir.substitute(simpler, point) == value(point) for point in POINTS[::3])


@settings(max_examples=600)
@given(
    st.lists(
        st.sampled_from([-32, -8, -6, -4, -2, -1, 0, 1, 2, 3, 4, 6, 8, 32]), min_size=3, max_size=3
    ),
    st.sampled_from([2, 4, 6, 8, 12, 64]),
    st.integers(1, 5),
)
def test_affine_terms_of_either_sign_keep_their_quotient_and_remainder(
    coefficients, divisor, extent
):
    a, b, c = coefficients
    ranges, dividend = ir.Ranges((("i", 5), ("j", extent))), a * i + b * j + c
    quotient, remainder = (
        simplify_index(x, ranges) for x in (dividend // divisor, dividend % divisor)
    )
    for point in ({"i": x, "j": y} for x in range(5) for y in range(extent)):
        expected = divmod(a * point["i"] + b * point["j"] + c, divisor)
        assert (ir.substitute(quotient, point), ir.substitute(remainder, point)) == expected


@pytest.mark.parametrize(
    ("index", "simpler"),
    [
        ((4 * i + j) // 4, i),
        ((4 * i + j) % 4, j),
        ((4 * i + j) // 8, i // 2),
        ((4 * i + j) % 8, 4 * (i % 2) + j),
        ((4 * i - j - 1) // 4, i - 1),
        ((32 * i - j) % 64, (32 * i - j) % 64),
        ((7 - 2 * j) // 8, 0),
        (i // 2 // 3, i // 6),
        ((i % 6 + j) % 3, (i + j) % 3),
        (3 * (i // 3) + i % 3, i),
        ((n * j + i) // n, j),
        (minimum(j, 3) + maximum(j, -1), 2 * j),
        (maximum(j, 0) + minimum(j, 0), j),
    ],
    ids=str,
)
def test_what_it_simplifies(index, simpler):
    assert simplify_index(index, RANGES) == simpler


def test_the_pass():
    def module(index):
        return f"""
            @T.prim_func
            def k(x: T.Buffer((3, 4), "float32"), out: T.Buffer((3, 4), "float32")):
                for i, j in T.grid(3, 4):
                    out[i, j] = x[{index}]

            @R.function
            def main(x: R.Tensor((3, 4), "float32")):
                return R.call_tir(k, (x,), out=R.Tensor((3, 4), "float32"))
        """

    check_pass(
        module("(4 * i + j) // 4, (4 * i - j - 1) % 4"),
        ["SimplifyIndices"],
        module("i, 3 - j"),
        ramp(3, 4),
    )


def test_an_index_used_as_a_value_is_simplified():
    def module(index):
        return f"""
            @T.prim_func
            def k(out: T.Buffer((3, 4), "int64")):
                for i, j in T.grid(3, 4):
                    out[i, j] = T.index({index})

            @R.function
            def main():
                return R.call_tir(k, (), out=R.Tensor((3, 4), "int64"))
        """

    check_pass(module("(4 * i + j) % 4"), ["SimplifyIndices"], module("j"))


def test_a_term_with_one_value_is_that_value():
    assert simplify_index(i + j, ir.Ranges((("i", minimum(n, 1)), ("j", 2)))) == j


def test_a_long_chain_of_dependent_extents_is_bounded_promptly():
    loops = [("v0", 2)]
    for depth in range(1, 64):
        outer = ir.var(loops[-1][0])
        loops.append((f"v{depth}", minimum(outer + 2, 100) - maximum(outer - 100, 0)))
    assert ir.Ranges(tuple(loops)).interval(ir.var("v63")) == (0, 64)
