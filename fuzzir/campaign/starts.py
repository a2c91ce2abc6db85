"""Cases that start from the user's own: a stretch of one, with something changed."""

import contextlib
import itertools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from fuzzir.case import Case
from fuzzir.case.excerpts import excerpt, is_call
from fuzzir.case.paths import case_paths
from fuzzir.case.reader import load_case
from fuzzir.case.windows import point_trace
from fuzzir.errors import CaseError, UsageError
from fuzzir.generate.capabilities import Capabilities
from fuzzir.generate.cases import other_values
from fuzzir.generate.draw import Draw
from fuzzir.generate.features import draw_features
from fuzzir.generate.graph import Graph, RejectedError
from fuzzir.generate.modules import grown
from fuzzir.triage.pattern import sites_in
from fuzzir.triage.shrink import input_elements, shapes
from fuzzir.triage.variants import variants
from fuzzir_compiler import ir
from fuzzir_oracles.errors import NoResultError
from fuzzir_oracles.judge import Expectation, expect

_ATTEMPTS = 200
_MOST_CALLS = 8
# A model's own sizes matter, but each case at those sizes costs as much as many small ones.
_SMALL, _FULL_SIZE_SHARE = 4096, 0.1
_SHRINK_TRIALS = 40


class Start:
    """A valid case, such as an imported model. Raises `NoResultError` if it is undefined."""

    def __init__(self, case: Case) -> None:
        self.case = Case(case.module, case.inputs[:1])
        self.calls = [binding.name for binding in case.module.main.body if is_call(binding)]
        self.trace = point_trace(self.case)

    def stretch(self, draw: Draw) -> Case | None:
        first = draw.integer(0, len(self.calls) - 1)
        names = self.calls[first : first + draw.integer(1, _MOST_CALLS)]
        return excerpt(self.case, [self.trace], self.case.module.main, names)


def read_starts(paths: Sequence[Path]) -> tuple[Start, ...]:
    """Case files, or folders of them. Those that are invalid on purpose are passed over."""
    starts = []
    for path in case_paths(paths):
        if (case := load_case(path)).expect != "refuse" and any(
            map(is_call, case.module.main.body)
        ):
            try:
                ir.verify(case.module)
                starts.append(Start(case))
            except (ir.DiagnosticError, NoResultError) as error:
                raise CaseError(f"{path}: no case can start from it: {error}") from None
    if paths and not starts:
        raise UsageError(f"{paths[0]}: holds no valid module with an operator in it")
    return tuple(starts)


def draw_variation(
    draw: Draw, starts: Sequence[Start], capabilities: Capabilities
) -> tuple[Case, Expectation]:
    for _ in range(_ATTEMPTS):
        if (case := draw.choice(starts).stretch(draw)) is None:
            continue
        if "symbolic" not in capabilities.features or draw.chance(0.7):
            case = _at_fixed_sizes(case)
        if not draw.chance(_FULL_SIZE_SHARE):
            case = _smaller(draw, case)
        for change, chance in ((_with_other_values, 0.7), (_with_sibling, 0.2), (_grown, 0.4)):
            case = change(draw, case, capabilities) if draw.chance(chance) else case
        if _is_supported(case, capabilities):
            case = capabilities.with_settings(draw, case)
            if not (expectation := expect(case.module, case.arrays())).problem:
                return case, expectation
    raise UsageError("the target, with these settings, takes too little of the starting cases")


def _is_supported(case: Case, capabilities: Capabilities) -> bool:
    calls = {site.call for site in sites_in(case.module) if site.call.operator in ir.OPERATORS}
    needs = {"kernels": bool(case.module.kernels), "gradients": case.module.has_gradients()}
    return calls <= capabilities.calls and all(
        f in capabilities.features for f in needs if needs[f]
    )


def _at_fixed_sizes(case: Case) -> Case:
    while fixed := next(shapes.fix_symbolic_sizes(case), None):
        case = fixed
    return case


def _smaller(draw: Draw, case: Case) -> Case:
    """By the reducer's shrinkers, most of whose proposals are invalid."""
    for _ in range(_SHRINK_TRIALS):
        if input_elements(case) <= _SMALL:
            break
        shrinker = draw.choice((shapes.shrink_size_everywhere, shapes.shrink_one_axis))
        proposal = next(itertools.islice(shrinker(case), draw.integer(0, 9), None), None)
        if proposal is not None and _is_valid(proposal.module):
            case = proposal
    return case


def _is_valid(module: ir.Module) -> bool:
    with contextlib.suppress(ir.DiagnosticError):
        ir.verify(module)
        return True
    return False


def _with_other_values(draw: Draw, case: Case, capabilities: Capabilities) -> Case:
    return replace(case, inputs=(other_values(draw, case.inputs[0]),))


def _with_sibling(draw: Draw, case: Case, capabilities: Capabilities) -> Case:
    siblings = itertools.islice(variants(case, capabilities, draw), draw.integer(1, 4))
    return [case, *(sibling for sibling, _ in siblings)][-1]


def _grown(draw: Draw, case: Case, capabilities: Capabilities) -> Case:
    """With a few random operators after its own."""
    main = _at_fixed_sizes(case).module.main
    if ir.callees(main) or input_elements(case) > _SMALL:
        return case
    features = replace(draw_features(draw, capabilities), symbolic=False, max_elements=_SMALL)
    graph, names = Graph(draw, features, [{}], capabilities), {}
    with contextlib.suppress(RejectedError):
        for param, tensor in zip(main.params, case.inputs[0], strict=True):
            data = ir.TensorData.of(tensor.array())
            names[param.name] = graph.add_input(data.type, [data])
        for binding in main.body:
            names[binding.name] = graph.add(ir.rename_args(binding.value, names))
        if features.families:
            return grown(graph, graph.state.operator_count + draw.integer(1, 4))[0]
    return case
