"""Checks that a target is wired up rightly, before a campaign blames its compiler."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace

from fuzzir.case import Case
from fuzzir.generate.capabilities import Capabilities
from fuzzir.generate.cases import draw_case
from fuzzir.generate.draw import SeededDraw
from fuzzir.generate.single_calls import draw_single_call
from fuzzir.run.check import Checker
from fuzzir.targets import load_target
from fuzzir.targets.probe import capabilities_of
from fuzzir_compiler import ir
from fuzzir_oracles.judge import Status

_TRIES = 5
_CASES = 100
_MOST_UNSUPPORTED = 0.05


def check_target(name: str) -> list[str]:
    """What is wrong with the target on plain programs, one line for each problem."""
    return list(problems(name))


def problems(name: str, on_run: Callable[[], object] = lambda: None) -> Iterator[str]:
    target = load_target(name)
    capabilities = capabilities_of(target)
    with Checker(target, on_run=on_run) as checker:
        sound = None
        for operator, dtype in sorted(capabilities.calls):
            calls = (
                draw_single_call(SeededDraw(n), operator, dtype, capabilities)
                for n in range(_TRIES)
            )
            for case in filter(None, calls):
                verdict = checker.check(case)
                if failure := verdict.failure:
                    yield f"{operator} on {dtype}: {failure.kind}: {failure.message}"
                    break
                if verdict.status == Status.PASS and case.module.main.params:
                    sound = sound or case
        for label, case in _arrangements(sound) if sound else ():
            if failure := checker.check(case).failure:
                yield f"{label}: {failure.kind}: {failure.message}"
        yield from _declines_too_much(checker, capabilities)


def _arrangements(case: Case) -> Iterator[tuple[str, Case]]:
    """A call that is right on its own, in the settings that adapters tend to forget."""
    main = case.module.main
    first, types = main.params[0], main.types()

    def returning(*names: str) -> Case:
        type_ = ir.TupleType(tuple(types[name] for name in names))
        body = (*main.body, ir.Binding("results", type_, ir.MakeTuple(names)))
        return replace(case, module=ir.Module((replace(main, body=body, result="results"),)))

    yield "a second call of the compiled function", replace(case, inputs=case.inputs * 2)
    yield "one tensor as two outputs", returning(main.result, main.result)
    yield "an input as an output", returning(first.name, main.result)
    constant = ir.Constant(ir.TensorData.of(case.inputs[0][0].array()))
    body = (ir.Binding(first.name, first.type, constant), *main.body)
    module = ir.Module((replace(main, params=main.params[1:], body=body),))
    yield "a constant operand", replace(case, module=module, inputs=(case.inputs[0][1:],))


def _declines_too_much(checker: Checker, capabilities: Capabilities) -> Iterator[str]:
    cases = (draw_case(SeededDraw(seed), capabilities=capabilities) for seed in range(_CASES))
    verdicts = (checker.check(*each) for each in cases)
    reasons = Counter(v.reason for v in verdicts if v.status == Status.UNSUPPORTED)
    if reasons.total() > _MOST_UNSUPPORTED * _CASES:
        yield (
            f"it declines {reasons.total()} of {_CASES} generated cases, "
            f"most often with: {reasons.most_common(1)[0][0]}"
        )
