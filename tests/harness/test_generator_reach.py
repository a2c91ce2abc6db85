"""The generator really makes the constants, patterns and values that bugs have needed."""

import functools
import math
from collections import defaultdict

import numpy as np
import pytest

from fuzzir.case.excerpts import traces_of
from fuzzir.generate.capabilities import Capabilities
from fuzzir.generate.cases import draw_case
from fuzzir.generate.constants import draw_number
from fuzzir.generate.draw import SeededDraw
from fuzzir.generate.focused import algebra, operators, programs
from fuzzir.generate.single_calls import draw_single_call
from fuzzir_compiler import ir
from support import focused_cases, generator_of

# What a real compiler takes.
PLAIN = Capabilities(features=frozenset())


def cases_of(add, count, capabilities=PLAIN):
    return [case for case, _ in focused_cases(generator_of(add), count, capabilities)]


def values_of(case):
    return {binding.name: binding.value for binding in case.module.main.body}


def signs_and_sizes(numbers, large):
    return {(x > 0, abs(x) > large) for x in numbers if x and math.isfinite(x)}


ALL_FOUR = {(True, True), (True, False), (False, True), (False, False)}


@pytest.mark.parametrize("dtype", ir.DTYPES)
def test_a_number_is_a_value_of_its_dtype(dtype):
    draw = SeededDraw(0)
    numbers = [draw_number(draw, dtype) for _ in range(600)]
    np.testing.assert_array_equal([np.array(x).astype(dtype).item() for x in numbers], numbers)
    assert set(ir.extremes(dtype)) <= set(numbers)


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("leaky_relu", "alpha"),
        ("attention", "scale"),
        ("pad", "value"),
        ("full", "value"),
        ("tril", "diagonal"),
        ("arange", "start"),
        ("arange", "step"),
        ("strided_slice", "strides"),
    ],
)
def test_attributes_have_either_sign_and_any_size(name, key):
    numbers, draw = [], SeededDraw(0)
    # A huge scale leaves the bounds of a softmax slack, and such a step is undone.
    large = 4 if name == "attention" else 2**16
    for _ in range(2000):
        call = draw_single_call(draw, name, "float32").module.main.body[-1].value
        numbers += np.ravel(dict(call.attrs).get(key, 0)).tolist()
        if signs_and_sizes(numbers, large) == ALL_FOUR:
            break
    assert signs_and_sizes(numbers, large) == ALL_FOUR


@functools.cache
def random_modules():
    return [draw_case(SeededDraw(seed), ops=8, capabilities=PLAIN)[0] for seed in range(300)]


@pytest.mark.parametrize("is_float", [True, False])
def test_uniform_constants_have_either_sign_and_any_size(is_float):
    cases = random_modules() + cases_of(algebra.add_identities, 100)
    constants = [v.data for c in cases for v in values_of(c).values() if isinstance(v, ir.Constant)]
    scalars = [
        c.array().item() for c in constants if not c.shape and ir.is_float(c.dtype) == is_float
    ]
    assert signs_and_sizes(scalars, 1000) == ALL_FOUR


def test_the_literals_of_kernels_have_either_sign_and_any_size():
    cases = cases_of(programs.add_kernels, 150, Capabilities(features=frozenset({"kernels"})))
    stores = [store for c in cases for k in c.module.kernels for store in ir.stores_in(k.body)]
    nodes = [node for store in stores for node in ir.subexpressions(store.value)]
    assert signs_and_sizes([n.value for n in nodes if isinstance(n, ir.Literal)], 1000) == ALL_FOUR


def transformed_operands(cases):
    """Each operator all of whose operands come from one call, with that call's and their count."""
    for values in map(values_of, cases):
        for call in (each for each in values.values() if isinstance(each, ir.OpCall)):
            args = values[call.args[0]].args if call.op == "concat" else call.args
            makers = [values.get(arg) for arg in set(args)]
            if len(makers) == len(args) > 1 and all(isinstance(m, ir.OpCall) for m in makers):
                kinds = {(maker.op, maker.attrs) for maker in makers}
                if len(kinds) == 1:
                    yield call.op, makers[0].op, len(args)


def test_one_transformation_is_applied_to_all_operands():
    found = set(transformed_operands(cases_of(algebra.add_several_transformed_operands, 400)))
    assert {("concat", "permute_dims", 3), ("concat", "cast", 2)} <= found
    assert {("matmul", "permute_dims", 2), ("subtract", "permute_dims", 2)} <= found
    assert {"where", "clip"} & {outer for outer, _, count in found if count == 3}
    assert len({inner for outer, inner, _ in found if outer == "concat"}) > 15
    assert "concat" in {outer for outer, _, _ in transformed_operands(random_modules())}


def test_constants_are_equal_across_dtypes_in_value_and_in_bits():
    by_value = by_bits = 0
    for case in cases_of(algebra.add_several_equal_constants, 40):
        with_value, with_bits = defaultdict(set), defaultdict(set)
        for data in (v.data for v in values_of(case).values() if isinstance(v, ir.Constant)):
            if any(data.data):
                with_value[data.shape, data.array().flat[0].item()].add(data.dtype)
                with_bits[data.shape, data.data].add(data.dtype)
        by_value += any(len(dtypes) > 1 for dtypes in with_value.values())
        by_bits += any(len(dtypes) > 1 for dtypes in with_bits.values())
    assert min(by_value, by_bits) >= 5


SPECIAL = {
    "nan": np.isnan,
    "infinity": np.isinf,
    "negative zero": lambda x: (x == 0) & np.signbit(x),
}


def test_special_values_pass_from_one_operator_through_another_to_an_output():
    found = set()
    for case in cases_of(operators.add_several_special_values, 150):
        values, main, trace = values_of(case), case.module.main, traces_of(case)[0]
        result = values[main.result]
        for name in result.args if isinstance(result, ir.MakeTuple) else [main.result]:
            if not isinstance(call := values.get(name), ir.OpCall) or call.op == "concat":
                continue
            computed = [arg for arg in call.args if isinstance(values.get(arg), ir.OpCall)]
            for kind, is_special in SPECIAL.items():
                exact = [trace[main.name, arg].centre for arg in computed]
                if any(is_special(x).any() for x in exact):
                    found.add((kind, ir.OPERATORS[call.op].family))
    families = {operator.family for operator in ir.OPERATORS.values()}
    assert found == {(kind, family) for kind in SPECIAL for family in families}
