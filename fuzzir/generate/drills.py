"""Small cases that each press on one part of a compiler.

A random module seldom reaches a given rule, and pays for many operators that test nothing new.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from fuzzir.case import Case
from fuzzir.generate import families, structure, tables
from fuzzir.generate.affine import add_affine_kernel
from fuzzir.generate.capabilities import Capabilities
from fuzzir.generate.copies import add_copy_kernel
from fuzzir.generate.draw import Draw
from fuzzir.generate.edits import with_item
from fuzzir.generate.features import Features, draw_features
from fuzzir.generate.folds import add_carry_kernel, add_fold_kernel, add_row_kernel, add_scan_kernel
from fuzzir.generate.formulas import add_formula, add_inverses
from fuzzir.generate.graph import Graph, RejectedError
from fuzzir.generate.hazards import add_hazard_kernel
from fuzzir.generate.idioms import add_idiom_kernel
from fuzzir.generate.kernels import add_kernel
from fuzzir.generate.lemmas import add_lemma_kernel
from fuzzir.generate.modules import draw_sizes, grown
from fuzzir.generate.mutations import break_case
from fuzzir.generate.near_misses import OPERATOR_WEIGHTS
from fuzzir.generate.oddities import add_odd_kernel, with_orphan
from fuzzir.generate.operands import draw_dtype, draw_shape, fresh, operand
from fuzzir.generate.operators import add_operator, apply_operator
from fuzzir.generate.operators.shape import draw_regrouping
from fuzzir.generate.plans import add_tenants, with_slots
from fuzzir.generate.relays import add_relay
from fuzzir.generate.screens import screened
from fuzzir.generate.settings import draw_fold_schedule, with_drill_settings
from fuzzir.generate.walks import walk
from fuzzir_compiler import ScheduleStep, ir
from fuzzir_oracles.bounded import leaves
from fuzzir_oracles.contract import STRICT
from fuzzir_oracles.judge import Expectation

_ATTEMPTS = 8
_MILD = "ordinary", "positive"
# The other elementwise operators are made of these.
_PRIMITIVE = [
    name
    for name, (_, dtypes) in ir.PRIMITIVES.items()
    if "float32" in dtypes and name not in (*ir.COMPARISONS, "isnan", "ceil", "round", "trunc")
]
_LAYERS = {
    name: 1 if each.family == "shape" else 2
    for name, each in ir.OPERATORS.items()
    if each.family != "elementwise" and "float32" in each.dtypes
}
_STAGED = [each for each in ir.OPERATORS.values() if each.family not in ("elementwise", "shape")]
_STAGED += [each for each in _STAGED if each.family == "network"]
_BULKY = [each for each in _STAGED if each.family != "image"]
_RESIZING = [each for each in ir.OPERATORS.values() if each.family in ("shape", "image")]
_MAKERS = [ir.OPERATORS[name] for name in ("full", "broadcast_to")]
_KERNEL_MAKERS = {
    add_kernel: 4,
    add_hazard_kernel: 2,
    add_affine_kernel: 2,
    add_scan_kernel: 2,
    add_row_kernel: 4,
    add_odd_kernel: 5,
}
_PLAIN = [ir.OPERATORS[name] for name in ("add", "subtract", "split", "reshape", "concat")]


def _kernels(graph: Graph) -> None:
    for _ in range(graph.draw.weighted({1: 6, 2: 1, 3: 1})):
        add_kernel(graph)


def _indices(graph: Graph) -> None:
    for _ in range(2):
        with graph.attempt():
            add_affine_kernel(graph)


def _copies(graph: Graph) -> None:
    for _ in range(3):
        with graph.attempt():
            add_copy_kernel(graph)


def _folds(graph: Graph) -> None:
    for _ in range(3):
        with graph.attempt():
            add_fold_kernel(graph)


def _recurrences(graph: Graph) -> None:
    for add in (add_carry_kernel, add_carry_kernel, add_scan_kernel, add_row_kernel):
        with graph.attempt():
            add(graph)


def _add_roomy(graph: Graph, operator: ir.Operator, share: float) -> str:
    """That share get an input with no short axis, since a short one hides a wrong index.

    Some get exactly one, which may be empty, so that the others still show what it does.
    """
    draw = graph.draw
    if operator.family != "elementwise" and operator.operands and draw.chance(share):
        if operator.family == "image":
            window = [draw.integer(4, 6) for _ in range(1 + operator.name.endswith("2d"))]
            shape = draw.integer(1, 2), 2, *window
        else:
            shape = tuple(draw.shuffled((2, 3, 4)))
        if draw.chance(0.25) and "empty_axes" in graph.capabilities.features:
            shape = with_item(shape, draw.integer(0, len(shape) - 1), draw.choice((0, 0, 1)))
        fresh(graph, shape, draw_dtype(graph, operator.dtypes), constant=0)
    return add_operator(graph, operator)


def _stages(graph: Graph) -> None:
    draw = graph.draw
    if draw.chance(0.3):
        # The next operator takes this, whose values make sums cancel or overflow.
        shape, value_class = draw_shape(graph, 2), draw.choice(("offset", "offset", "huge"))
        fresh(graph, shape, graph.features.dtypes[0], constant=0, value_class=value_class)
    for operator in (*draw.run_of(_STAGED, 1), draw.choice(_STAGED)):
        with graph.attempt():
            _add_roomy(graph, operator, 0.3)


def _bulk(graph: Graph) -> None:
    """Tensors of hundreds of elements, on which an optimiser thinks a schedule worth its while."""
    draw = graph.draw
    for _ in range(2):
        outer = [draw.integer(2, 8) for _ in range(draw.integer(0, 2))]
        inner = draw.integer(500, 1100) // math.prod(outer)
        shape = *outer, max(inner - inner % draw.choice((1, 16)), 16)
        with graph.attempt():
            x = fresh(graph, shape, graph.features.dtypes[0], constant=0)
            apply_operator(graph, draw.choice(_BULKY if draw.chance(0.7) else _PLAIN).name, x)


def _variants(graph: Graph) -> None:
    """One operator several times over, each time with other attributes."""
    operator = ir.OPERATORS[graph.draw.evenly(OPERATOR_WEIGHTS)]
    for _ in range(4):
        with graph.attempt():
            _add_roomy(graph, operator, 0.4)


def _sizes(graph: Graph) -> None:
    """Shapes worked out from symbolic sizes, which a function or a fused group must be given."""
    draw, dtype = graph.draw, graph.features.dtypes[0]
    for name in graph.sizes[0]:
        fresh(graph, (ir.var(name),), dtype)
    # Those only bind the sizes, which later steps then name in their attributes or their inputs.
    graph.state.pool.clear()
    before = graph.state.copy()
    for _ in range(3):
        with graph.attempt():
            x = add_operator(graph, draw.choice(_MAKERS if draw.chance(0.35) else _RESIZING))
            if isinstance(graph.types[x], ir.TensorType) and draw.chance(0.5):
                apply_operator(graph, draw.choice(("add", "negative", "sum")), x)
    if draw.chance(0.5):
        structure.outline(graph, before)


def _calls(graph: Graph) -> None:
    """A helper that gives a tuple, of which a part may be used."""
    before = graph.state.copy()
    for _ in range(graph.draw.integer(1, 3)):
        with graph.attempt():
            if graph.draw.chance(0.4):
                structure.add_tuple(graph)
            else:
                add_operator(graph, graph.draw.choice(_PLAIN))
    structure.outline(graph, before, is_odd=graph.draw.chance(0.4))
    pool = graph.state.pool
    if fields := [leaf for leaf in pool if leaf.path and leaf not in before.pool]:
        # What counts as read does not join the result.
        pool.update(dict.fromkeys(fields, True))
        for leaf in graph.draw.some(fields, 0.4):
            graph.name_of(leaf)
    if graph.draw.chance(0.3):
        with graph.attempt():
            structure.add_selector(graph)
    with graph.attempt():
        x = operand(graph, ir.DTYPES)
        if graph.draw.chance(0.5):
            x = graph.add(ir.View((x,), draw_regrouping(graph, graph.tensor_type(x).shape)))
        apply_operator(graph, graph.draw.choice(_PLAIN).name, x)


def _gradients(graph: Graph) -> None:
    """Each term has an input of its own, so that none leaves its operator's domain."""
    draw, before, terms = graph.draw, graph.state.copy(), []
    dtype = draw_dtype(graph, ("float32", "float64"))
    for name in draw.run_of(_PRIMITIVE, 6):
        for value_class in draw.shuffled(("ordinary", "fractions", "above one")):
            with graph.attempt():
                args = [fresh(graph, (6,), dtype, constant=0, value_class=value_class)]
                if ir.PRIMITIVES[name][0] == 2:
                    args.append(fresh(graph, (6,), dtype, constant=0, value_class="small integers"))
                term = graph.add_operator(name, *args)
                if not all(np.isfinite(x.lo).all() for x in leaves(*graph.values[term])):
                    raise RejectedError
                terms.append(term)
                break
    if not terms:
        raise RejectedError
    graph.add_operator("concat", graph.add(ir.MakeTuple(tuple(terms))))
    structure.outline(graph, before, gradient=True)


def _layer_gradients(graph: Graph) -> None:
    for name in (graph.draw.evenly(_LAYERS), graph.draw.weighted(_LAYERS)):
        with graph.attempt():
            _layer_gradient(graph, ir.OPERATORS[name])


def _layer_gradient(graph: Graph, operator: ir.Operator) -> None:
    before = graph.state.copy()
    x = _add_roomy(graph, operator, 0.6)
    # These bring in operands and steps that have no gradient.
    if isinstance(graph.types[x], ir.TensorType) and graph.draw.chance(0.5):
        x = apply_operator(graph, graph.draw.choice(("where", "take", "cast", "less")), x)
        graph.add_operator("cast", x, dtype=graph.features.dtypes[0])
    if graph.draw.chance(0.25):
        structure.add_tuple(graph)
    structure.outline(graph, before, gradient=True)


def _kernel_gradient(graph: Graph) -> None:
    """Some of these the compiler must decline, and it is wrong if it gives them a wrong result."""
    draw, before = graph.draw, graph.state.copy()
    draw.evenly(_KERNEL_MAKERS)(graph)
    if draw.chance(0.2):
        with graph.attempt():
            add_kernel(graph)
    structure.outline(graph, before, gradient=True)


def _at_one_dtype(add: Callable[[Graph, str], None]) -> Callable[[Graph], None]:
    return lambda graph: add(graph, draw_dtype(graph, ir.NUMBERS))


def _formulas(graph: Graph) -> None:
    for _ in range(3):
        with graph.attempt():
            add_formula(graph, 3)


@dataclass(frozen=True)
class _Drill:
    add: Callable[[Graph], None]
    # What the scope must have.
    needs: frozenset[str] = frozenset()
    # One is drawn. By default the case's own features give them.
    dtypes: tuple[str, ...] = ()
    has_hard_values: bool = False
    most_elements: int = 48
    # The shares of its cases with symbolic sizes, wide axes, a schedule, and a walk.
    symbolic: float = 0.1
    wide: float = 0.0
    scheduled: float = 0.1
    walking: float = 0.0
    # The share of its schedules that split loops, as an automatic scheduler does.
    recipes: float = 0.25
    draw_schedule: Callable[[Draw], tuple[ScheduleStep, ...]] | None = None
    # Of those that take no walk, the share that are broken on purpose.
    broken: float = 0.0
    # The share that come with a plan of storage, and so take no passes.
    planned: float = 0.0
    # The share that get a kernel which nothing calls.
    orphaned: float = 0.0
    # The share on which further schedules and pass orders are tried.
    screened: float = 0.0


_FLOATS = "float32", "float64"
_MIXED = "float32", "float32", "float32", "float16", "float16", "float64", "int32", "uint8"
_EXACT = "int32", "int64", "int16", "float32"
_KERNELS, _GRADIENTS = frozenset({"kernels"}), frozenset({"gradients"})
_WEIGHTS = {
    # The reference takes irregular loops one step at a time, so these are tiny.
    _Drill(
        _kernels,
        _KERNELS,
        most_elements=12,
        symbolic=0.4,
        scheduled=0.85,
        walking=0.6,
        broken=0.7,
        screened=0.25,
    ): 13,
    _Drill(
        add_odd_kernel,
        _KERNELS,
        ("int32",),
        symbolic=0.6,
        scheduled=0.6,
        orphaned=0.3,
        screened=0.7,
    ): 16,
    _Drill(
        add_hazard_kernel, _KERNELS, ("int32", "int32", "float32"), scheduled=0.9, screened=0.15
    ): 22,
    _Drill(_folds, _KERNELS, (*_FLOATS, "float32", "int32"), draw_schedule=draw_fold_schedule): 10,
    _Drill(_indices, _KERNELS, symbolic=0.4, scheduled=0.4, walking=0.6, broken=0.5): 6,
    _Drill(add_idiom_kernel, _KERNELS, most_elements=256, symbolic=0.9, scheduled=0.5): 6,
    _Drill(add_relay, _KERNELS, ("int32",), symbolic=0.8, scheduled=0.4, recipes=0.6): 4,
    _Drill(add_lemma_kernel, _KERNELS, symbolic=0, scheduled=0.3, walking=0.2): 6,
    _Drill(add_tenants, _KERNELS, symbolic=0, scheduled=0, walking=0.3, planned=0.6): 6,
    _Drill(_recurrences, _KERNELS, ("int32",), symbolic=0, scheduled=0.5, walking=0.3): 4,
    _Drill(_copies, _KERNELS, most_elements=24, symbolic=0, walking=0.15, broken=0.1): 6,
    _Drill(tables.add_index_table, _KERNELS, symbolic=0.5, scheduled=0.4): 10,
    _Drill(
        tables.add_scalar_table, _KERNELS, ir.NUMBERS, symbolic=0.5, scheduled=0.8, recipes=0.9
    ): 10,
    _Drill(_stages, dtypes=_MIXED, has_hard_values=True, symbolic=0.3, wide=0.3, scheduled=0.7): 20,
    _Drill(_bulk, dtypes=_MIXED, most_elements=2048, symbolic=0): 8,
    _Drill(_variants, dtypes=_MIXED, has_hard_values=True, symbolic=0.2): 12,
    _Drill(_sizes, symbolic=1, scheduled=0.5, recipes=0.7, walking=0.3): 12,
    _Drill(_calls, symbolic=0.4, walking=0.6, screened=0.5): 14,
    _Drill(_gradients, _GRADIENTS, _FLOATS): 7,
    _Drill(_layer_gradients, _GRADIENTS, _FLOATS, walking=0.3): 17,
    _Drill(
        _kernel_gradient,
        _KERNELS | _GRADIENTS,
        _FLOATS,
        most_elements=12,
        symbolic=0.3,
        walking=0.15,
    ): 15,
    _Drill(_formulas, dtypes=_MIXED, has_hard_values=True, scheduled=0.3): 8,
    _Drill(families.add_sweep, dtypes=(*ir.DTYPES, "bool"), has_hard_values=True, scheduled=0.3): 8,
    _Drill(families.add_repeats, dtypes=("int32", "int64", "float32")): 3,
    _Drill(_at_one_dtype(add_inverses), dtypes=ir.FLOATS): 3,
    _Drill(_at_one_dtype(families.add_identities), dtypes=(*_MIXED, "uint8", "int8")): 13,
    _Drill(_at_one_dtype(families.add_conversions), dtypes=ir.NUMBERS): 9,
    _Drill(_at_one_dtype(families.add_products), dtypes=_EXACT): 10,
    _Drill(_at_one_dtype(families.add_projections), dtypes=_EXACT, symbolic=0.4): 7,
}


def draw_drill(draw: Draw, capabilities: Capabilities) -> tuple[Case, Expectation] | None:
    """None if the scope leaves no room for the one that is drawn."""
    drill = draw.evenly(_WEIGHTS)
    for _ in range(_ATTEMPTS if drill.needs <= capabilities.features else 0):
        features = _draw_features(draw, capabilities, drill)
        graph = Graph(draw, features, draw_sizes(draw, features), capabilities)
        with graph.attempt():
            drill.add(graph)
            if not graph.state.operator_count:
                raise RejectedError
            return _finished(graph, drill)
    return None


def _draw_features(draw: Draw, capabilities: Capabilities, drill: _Drill) -> Features:
    features, is_wide = draw_features(draw, capabilities), draw.chance(drill.wide)
    usable = [dtype for dtype in drill.dtypes if dtype in capabilities.dtypes] or features.dtypes
    return replace(
        features,
        dtypes=(draw.choice(usable),),
        value_classes=features.value_classes if drill.has_hard_values else _MILD,
        max_rank=min(max(features.max_rank, 2), 3),
        max_elements=2048 if is_wide else drill.most_elements,
        symbolic=draw.chance(drill.symbolic) and "symbolic" in capabilities.features,
        empty_axes=draw.chance(0.15) and "empty_axes" in capabilities.features,
        wide_axes=is_wide,
        only_size=draw.choice((2, 3, 4)) * draw.chance(0.3),
        tuples=drill.add in (_calls, _layer_gradients),
        dead_code=False,
        edges=drill.has_hard_values,
        irregular_kernels=draw.chance(0.6),
        tensor_expressions=drill.add is _kernel_gradient and draw.chance(0.9),
    )


def _finished(graph: Graph, drill: _Drill) -> tuple[Case, Expectation]:
    draw = graph.draw
    case, results = grown(graph, 0)
    expectation = Expectation(tuple(map(tuple, case.arrays())), tuple(results), STRICT)
    if draw.chance(drill.walking):
        case, expectation = walk(draw, case, expectation)
    elif draw.chance(drill.broken) and (broken := break_case(draw, case)):
        # A walk asks the generator's own verifier, and this asks the target's.
        return broken
    case = with_drill_settings(draw, case, drill.scheduled, drill.recipes)
    if drill.draw_schedule:
        case = replace(case, schedule=drill.draw_schedule(draw))
    if case.expect == "refuse":
        return case, expectation
    if draw.chance(drill.orphaned):
        case = replace(case, module=with_orphan(draw, case.module))
    if draw.chance(drill.screened):
        schedules, orders = (8, 1) if case.module.kernels else (0, 3)
        case = screened(draw, case, schedules, orders)
    if draw.chance(drill.planned):
        case = with_slots(draw, case)
    return case, expectation
