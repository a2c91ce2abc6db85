"""Steps that add several operators at once, in arrangements that make optimisers fire."""

import contextlib

from fuzzir.generate.formulas import add_formula
from fuzzir.generate.graph import Graph, RejectedError
from fuzzir.generate.operands import companion, draw_size, operand
from fuzzir.generate.operators import add_operator, apply_operator
from fuzzir_compiler import ir

_ACTIVATION = "relu|leaky_relu|sigmoid|tanh|gelu|silu|clip"
_ARITHMETIC = "add|subtract|multiply|divide"
_VIEW = "reshape|flatten|squeeze|expand_dims|permute_dims|broadcast_to"
_MOVE = f"{_VIEW}|strided_slice|pad|flip|tile|concat|take"
_REDUCTION = "sum|max|min|mean|prod|argmax|softmax|cumsum"
_WINDOW = "conv1d|conv2d|max_pool1d|max_pool2d|avg_pool1d|avg_pool2d"
# Each link is one of its alternatives, and takes the result of the one before.
_CHAINS = [
    [link.split("|") for link in chain.split()]
    for chain in (
        f"matmul {_ARITHMETIC} {_ACTIVATION}",
        "matmul permute_dims matmul",
        "permute_dims matmul permute_dims",
        "matmul multiply softmax matmul",
        f"conv1d|conv2d batch_norm|{_ARITHMETIC} {_ACTIVATION}",
        f"pad {_WINDOW}",
        f"permute_dims {_ARITHMETIC}|{_ACTIVATION}|{_REDUCTION}|cast permute_dims",
        f"cast cast|{_VIEW} cast",
        f"{_MOVE} {_MOVE} {_MOVE}",
        f"{_MOVE} {_REDUCTION}",
        f"{_REDUCTION} {_REDUCTION}|{_ARITHMETIC}",
        f"{_ARITHMETIC} {_VIEW} {_ARITHMETIC}",
    )
]
_ELEMENTWISE = [name for name, each in ir.OPERATORS.items() if each.family == "elementwise"]


def add_motif(graph: Graph, room: int) -> None:
    """One of at most `room` operators."""
    motifs = {add_formula: 10, _add_chain: 5, _add_pair: 2, _add_branches: 1, _add_projections: 1}
    graph.draw.weighted(motifs if room > 1 else {add_formula: 1})(graph, room)


def _draw_operator(graph: Graph, names: list[str], x: str | None) -> str:
    dtypes = graph.features.dtypes if x is None else [graph.tensor_type(x).dtype]
    usable = [name for name in names if any((name, d) in graph.capabilities.calls for d in dtypes)]
    if not usable:
        raise RejectedError
    return graph.draw.choice(usable)


def _add_chain(graph: Graph, room: int) -> None:
    first, *links = graph.draw.choice(_CHAINS)[:room]
    x = add_operator(graph, ir.OPERATORS[_draw_operator(graph, first, None)])
    for link in links:
        for _ in range(2):
            with graph.attempt():
                x = apply_operator(graph, _draw_operator(graph, link, x), x)
                break


def _add_pair(graph: Graph, room: int) -> None:
    """g(f(x), f(y)), which optimisers like to turn into f(g(x, y))."""
    draw = graph.draw
    inner = draw.choice((["permute_dims"], _MOVE.split("|"), ["cast", "negative", "abs", "exp"]))
    left = add_operator(graph, ir.OPERATORS[_draw_operator(graph, inner, None)])
    call = graph.state.body[-1].value
    if not isinstance(type_ := graph.types[call.args[0]], ir.TensorType):
        raise RejectedError
    other = companion(graph, type_.shape, type_.dtype)
    right = graph.add(ir.with_args(call, [other, *call.args[1:]]))
    outer = draw.choice((["matmul"], _ARITHMETIC.split("|"), ["maximum", "less", "equal"]))
    if room > 2:
        graph.add_operator(_draw_operator(graph, outer, left), left, right)


def _add_branches(graph: Graph, room: int) -> None:
    """A split whose parts each go through the same operator, and are perhaps joined again."""
    draw, parts = graph.draw, add_operator(graph, ir.OPERATORS["split"])
    count, call = len(ir.tensors_in(graph.types[parts])), graph.state.body[-1].value
    fields = [graph.add(ir.GetItem((parts,), index)) for index in range(min(count, room - 1))]
    name = _draw_operator(graph, draw.choice((_MOVE.split("|"), _ELEMENTWISE)), fields[0])
    results = [apply_operator(graph, name, field) for field in fields]
    if len(fields) < room - 1 and isinstance(call, ir.OpCall):
        with graph.attempt():
            tensors = graph.add(ir.MakeTuple(tuple(draw.shuffled(results))))
            graph.add_operator("concat", tensors, axis=dict(call.attrs)["axis"])


def _add_projections(graph: Graph, room: int) -> None:
    """Matmuls of one tensor by several weights, as for the query, key and value."""
    x = operand(graph, ir.NUMBERS, min_rank=1)
    type_ = graph.tensor_type(x)
    for _ in range(min(graph.draw.integer(2, 3), room)):
        weight = companion(graph, (type_.shape[-1], draw_size(graph)), type_.dtype)
        graph.add_operator("matmul", x, weight)


def add_stack(graph: Graph, room: int) -> None:
    """A small block again and again, as in a deep network. It shows costs that grow with depth."""
    draw, state = graph.draw, graph.state
    first = last = operand(graph, ir.NUMBERS)
    start, count = len(state.body), state.operator_count
    for _ in range(draw.integer(1, 3)):
        last = apply_operator(graph, _draw_operator(graph, _ELEMENTWISE, last), last)
    if draw.chance(0.5):
        other = first
        if draw.chance(0.5):
            other = apply_operator(graph, _draw_operator(graph, _ELEMENTWISE, first), first)
        last = graph.add_operator(draw.choice(("add", "subtract", "maximum")), last, other)
    if graph.types[last] != graph.types[first]:
        raise RejectedError
    block = [b for b in state.body[start:] if isinstance(b.value, ir.OpCall)]
    latest = last
    # The layers so far stay, if the bounds go slack on the way.
    with contextlib.suppress(RejectedError):
        for _ in range(room // (state.operator_count - count) - 1):
            names = {first: latest}
            for binding in block:
                names[binding.name] = graph.add(ir.rename_args(binding.value, names))
            latest = names[last]
