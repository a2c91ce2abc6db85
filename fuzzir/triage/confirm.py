"""The last checks before a finding is reported: a second opinion, and a run of repro.py."""

from dataclasses import replace

import numpy as np

from fuzzir.case import Case
from fuzzir.report.title import titled
from fuzzir.run.check import Checker
from fuzzir.run.contract_fit import as_keywords, explaining
from fuzzir.targets import TARGETS, is_installed
from fuzzir.triage.bucket import WRONG_NUMBERS
from fuzzir.triage.evidence import gather_evidence
from fuzzir.triage.finding import Finding
from fuzzir.triage.record import take_record, with_record
from fuzzir.triage.triage import located
from fuzzir_compiler import ir
from fuzzir_oracles.bounded import Bounded, leaves
from fuzzir_oracles.judge import describe
from fuzzir_oracles.outcome import Kind, Returned, arrays_in


def second_opinion() -> Checker | None:
    """torch eager in float64, which loads only when it is first asked."""
    if not is_installed("torch"):
        return None
    from fuzzir.targets.torch_float64 import TorchFloat64

    return Checker(TorchFloat64())


def confirmed(finding: Finding, checker: Checker, torch: Checker | None) -> Finding:
    """The finding with its evidence, its record, what repro.py gave, its location and its title.

    It is doubted only if torch sides with the target. A seeded finding needs no second opinion.
    """
    case, kind = finding.case, finding.failure.kind
    if torch is not None and kind in WRONG_NUMBERS and not finding.faults and not case.original:
        sides_with_target, words = _cross_check(case, checker, torch)
        if sides_with_target and finding.original != case and not finding.original.original:
            # Reduction may have led from a real bug to a mistake of ours.
            agrees, other_words = _cross_check(finding.original, checker, torch)
            sides_with_target = agrees or not other_words
        doubt = "torch in float64 sides with the target" if sides_with_target else ""
        finding = replace(finding, cross_check=words, doubt=doubt)
    evidence = gather_evidence(
        checker, case, finding.bucket.blame, has_values=kind in WRONG_NUMBERS
    )
    case = with_record(case, take_record(checker, case, finding.failure))
    status, output = checker.sandbox.run_script(finding.reproducer, hangs=kind == Kind.TIMEOUT)
    if kind in WRONG_NUMBERS and not case.original and case.target not in TARGETS:
        finding = _with_relaxations_named(finding, checker)
    finding = replace(
        finding, case=case, repro_status=status, repro_output=output, evidence=evidence
    )
    return titled(located(checker, finding), checker.target)


def _with_relaxations_named(finding: Finding, checker: Checker) -> Finding:
    """The contract of a user's own target may just be incomplete."""
    outcome = checker.run(finding.case)
    contract = checker.target.contract
    if not isinstance(outcome, Returned) or not (
        needed := explaining(contract, finding.case, outcome)
    ):
        return finding
    advice = f"If that is by design, the contract needs {as_keywords(needed)}"
    message = f"{finding.failure.message}. {advice}"
    return replace(finding, failure=replace(finding.failure, message=message))


def restated(finding: Finding, checker: Checker) -> Finding:
    """For a known bug, which an earlier campaign confirmed. It takes one run at most."""
    case, has_values = finding.case, finding.failure.kind in WRONG_NUMBERS
    evidence = gather_evidence(checker, case, finding.bucket.blame, has_values=has_values)
    return titled(replace(finding, evidence=evidence), checker.target)


def _cross_check(case: Case, checker: Checker, torch: Checker) -> tuple[bool, str]:
    """Whether torch sides with the target on every wrong element, and one of them in words."""
    theirs = torch.run(replace(case, passes=None, options=(), schedule=(), before=()))
    ours, expectation = checker.run(case), checker.expectation(case)
    if not isinstance(theirs, Returned) or not isinstance(ours, Returned):
        return False, ""
    runs = [
        pair
        for number, pair in enumerate(zip(ours.runs, theirs.runs, strict=True))
        if number not in expectation.skipped
    ]
    sided = ""
    for expected, (run, other) in zip(expectation.results, runs, strict=True):
        for number, (bounds, actual, wide) in enumerate(
            zip(leaves(expected), arrays_in(run.result), arrays_in(other.result), strict=False)
        ):
            if not bounds.shape == actual.shape == wide.shape:
                continue
            signed = expectation.contract.signed_zeros
            wrong = ~bounds.contains(actual, signed_zeros=signed)
            against = wrong & ~_sides_with(bounds, actual, wide, signed_zeros=signed)
            if wrong.any():
                at = tuple(map(int, np.argwhere(against if against.any() else wrong)[0]))
                place = f" at {list(at)}" if at else ""
                words = (
                    f"output {number}{place}: the target gives {actual[at]!s}, "
                    f"rounding explains {describe(bounds, at)}, "
                    f"and torch eager in float64 gives {wide[at]!s}"
                )
                if against.any():
                    return False, words
                sided = words
    return bool(sided), sided


def _sides_with(
    bounds: Bounded, actual: ir.Array, wide: ir.Array, *, signed_zeros: bool
) -> ir.Array:
    """Where torch is outside the bound too, and nearer to the target than to the bound."""
    with np.errstate(all="ignore"):
        narrow = wide.astype(bounds.dtype)
        mine, theirs = actual.astype(np.float64), narrow.astype(np.float64)
        same = (mine == theirs) | (np.isnan(mine) & np.isnan(theirs))
        from_bound = np.maximum(bounds.lo - theirs, theirs - bounds.hi)
        nearer = np.abs(mine - theirs) < np.where(np.isnan(from_bound), np.inf, from_bound)
    return np.asarray(~bounds.contains(narrow, signed_zeros=signed_zeros) & (same | nearer))
