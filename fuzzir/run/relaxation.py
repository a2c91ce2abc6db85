"""Names the relaxation by which a result keeps the target's contract, and breaks the strict one."""

from dataclasses import replace

from fuzzir_compiler import ir
from fuzzir_oracles.baseline import narrowed
from fuzzir_oracles.bounded import Tree, leaves
from fuzzir_oracles.contract import Contract
from fuzzir_oracles.judge import Expectation, expect, judge
from fuzzir_oracles.outcome import Returned, Run, arrays_in


def relaxation_taken(
    contract: Contract, module: ir.Module, strict: Expectation, outcome: Returned
) -> str:
    """The first that is enough alone, or "several".

    Each try costs an evaluation, so it leaves out the input sets and the outputs that need none.
    """
    runs = [run for number, run in enumerate(outcome.runs) if number not in strict.skipped]
    wrong = [_wrong_fields(*each) for each in zip(strict.results, runs, strict=True)]
    runs = [run for run, fields in zip(runs, wrong, strict=True) if fields]
    fields = sorted(set().union(*wrong))
    if cut := _with_fields(module, fields):
        module, runs = cut, [_picked(run, fields) for run in runs]
    alone = contract.one_by_one(module)
    if len(alone) == 1:
        return next(iter(alone))
    inputs, outcome = [run.inputs for run in runs], Returned(tuple(runs))
    for name, relaxed in alone.items():
        if not judge(narrowed(module, inputs, expect(module, inputs, relaxed)), outcome).failure:
            return name
    return "several"


def _wrong_fields(expected: Tree, run: Run) -> set[int]:
    """A lone tensor counts as field 0."""
    trees = expected if isinstance(expected, tuple) else (expected,)
    results = run.result if isinstance(run.result, tuple) else (run.result,)
    return {
        number
        for number, (tree, result) in enumerate(zip(trees, results, strict=True))
        for bounds, actual in zip(leaves(tree), arrays_in(result), strict=True)
        if not bounds.contains(actual, signed_zeros=True).all()
    }


def _with_fields(module: ir.Module, fields: list[int]) -> ir.Module | None:
    """Only what those fields of the result need, if `main` ends by making that tuple."""
    main = module.main
    match main.body:
        case [*body, ir.Binding(main.result, ir.TupleType(types), ir.MakeTuple(names))]:
            type_ = ir.TupleType(tuple(types[each] for each in fields))
            value = ir.MakeTuple(tuple(names[each] for each in fields))
            cut = replace(main, body=(*body, ir.Binding(main.result, type_, value)))
            cut = replace(cut, body=ir.live_bindings(cut))
            functions = tuple(cut if each is main else each for each in module.functions)
            return replace(module, functions=functions).reachable_from([ir.ENTRY])
    return None


def _picked(run: Run, fields: list[int]) -> Run:
    return Run(tuple(run.result[each] for each in fields), run.inputs)
