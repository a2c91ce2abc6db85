"""Shrinkers propose smaller cases, boldest first. Each is tried, so it need not be valid."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

from fuzzir.case import Case
from fuzzir.triage.shrink import calls, graph, kernels, shapes, values
from fuzzir_compiler import ir

# None is a proposal that came to nothing. It keeps the places of those after it.
Shrinker: TypeAlias = Callable[[Case], Iterator[Case | None]]

GRAPH: Sequence[Shrinker] = (
    graph.keep_one_input_set,
    graph.drop_dead_code,
    graph.return_earlier_value,
    calls.drop_gradient,
    calls.inline_call,
    graph.replace_by_value,
    graph.bypass_binding,
    graph.drop_operand,
    calls.drop_unused_parameter,
)
SHAPES: Sequence[Shrinker] = (
    shapes.fix_symbolic_sizes,
    shapes.shrink_size_everywhere,
    shapes.shrink_one_axis,
    shapes.fill_empty_axes,
    shapes.drop_axis,
)
VALUES: Sequence[Shrinker] = (
    kernels.drop_output,
    kernels.drop_buffer,
    kernels.simplify_expression,
    graph.drop_attribute,
    values.simplify_tensor,
    values.simplify_element,
)


def input_elements(case: Case) -> int:
    return sum(math.prod(tensor.shape) for tensors in case.inputs for tensor in tensors)


def cost(case: Case) -> tuple[int, ...]:
    """Compared from the left. Each step of a reduction lowers it, so that reduction ends."""
    module = case.module
    bindings = [binding for function in module.functions for binding in function.body]
    types = [type_ for function in module.functions for type_ in function.types().values()]
    stores = [store for kernel in module.kernels for store in ir.stores_in(kernel.body)]
    return (
        len(case.before),
        sum(len(each.inputs) + len(each.module.operators()) for each in case.before),
        len(case.inputs),
        len(module.operators()),
        len(module.functions) + len(module.kernels),
        len(bindings),
        sum(len(binding.value.args) for binding in bindings) + len(module.main.params),
        sum(len(kernel.buffers()) for kernel in module.kernels),
        sum(1 for store in stores for _ in ir.subexpressions(store.value)),
        len(ir.size_variables(*module.main.param_types)),
        # An empty axis is odder than one of size 1.
        sum((size or 2) + 1 for tensor in values.tensors_of(case) for size in tensor.shape),
        sum(size for t in ir.tensors_in(*types) for size in t.shape if isinstance(size, int)),
        sum(len(b.value.attrs) for b in bindings if isinstance(b.value, ir.OpCall)),
        sum(map(values.complexity, values.tensors_of(case))),
    )
