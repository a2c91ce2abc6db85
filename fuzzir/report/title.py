"""A finding's title, in the compiler's own terms: "Where loses the sign of zero"."""

import math
from collections.abc import Sequence
from dataclasses import replace

from fuzzir.targets.target import Adapter
from fuzzir.triage.finding import Finding
from fuzzir_oracles.outcome import Failure, Kind, Mistake

_MOST_OPERATORS = 4
_LEAST_PERCENTAGE, _MOST_PERCENTAGE = 0.0001, 0.99
_WAYS = {
    Kind.CRASH: "crashes",
    Kind.TIMEOUT: "does not finish",
    Kind.OUT_OF_MEMORY: "runs out of memory",
    Kind.OUT_OF_BOUNDS: "goes out of bounds",
    Kind.MISSING_LOWERING: "leaves an operator with no implementation",
    Kind.INVALID_IR: "makes an invalid program",
    Kind.INVALID_ACCEPTED: "accepts an invalid program",
    Kind.VALID_REFUSED: "refuses a valid program",
    Kind.CHANGED_INPUT: "overwrites an input",
    Kind.ROUND_TRIP: "gives IR that does not print and parse back",
}
_WRONG_TYPES = {"size": "shape", "rank": "rank", "dtype": "dtype"}


def titled(finding: Finding, target: Adapter) -> Finding:
    """With the title that its location and its condition give now."""
    operators = list(dict.fromkeys(target.operator_names(finding.case)))
    # A location starts with the compiler's name for the place, and explains it in brackets.
    subject = finding.location.partition(" (")[0]
    has_own_code = bool(operators) and target.is_per_operator(finding.bucket.blame)
    if not subject and has_own_code and not finding.failure.stage:
        subject, operators = _listed(operators, "or"), []
    elif _stem(subject) in map(_stem, operators):
        operators = []
    words = [subject or finding.bucket.blame, way_of_failing(finding.failure), finding.condition]
    title = " ".join(filter(None, words))
    if operators:
        title += f", with {_listed(operators, 'and')}"
    return replace(finding, title=title)


def way_of_failing(failure: Failure) -> str:
    if failure.mistakes:
        return _way_of_being_wrong(failure.mistakes)
    if failure.kind == Kind.WRONG_TYPE:
        return f"gives the wrong {_WRONG_TYPES.get(failure.signature, 'number of results')}"
    if failure.kind == Kind.INTERNAL_ERROR:
        if failure.stage.endswith("eager"):  # It compiles nothing.
            return "fails on a valid program"
        return "fails to compile a valid program" if failure.stage else "fails at run time"
    return _WAYS.get(failure.kind, "gives wrong results")


def _way_of_being_wrong(mistakes: Sequence[Mistake]) -> str:
    """By the worst element. A lost sign is the least of mistakes, so it must be the only one."""
    others = [each for each in mistakes if each.actual != 0 or not _may_be_zero(each)]
    if not others:
        return "loses the sign of zero"
    expected, actual, *_ = worst = others[-1]
    if math.isnan(actual):
        return "gives NaN"
    if math.isnan(expected):
        return "drops a NaN"
    if math.isinf(actual):
        return "gives infinity"
    if math.isinf(expected):
        return "gives a finite number for infinity"
    # Only integers have no slack. A bound that holds 0 has no sign.
    if not worst.slack or _may_be_zero(worst):
        return "gives wrong results"
    if not actual:
        return "wrongly gives 0"
    if (actual < 0) != (expected < 0):
        return "gives the wrong sign"
    share = abs(actual / expected - 1)
    if share < _LEAST_PERCENTAGE:
        return f"has a relative error of {share:.1e}"
    return f"is off by {100 * share:.2g}%" if share < _MOST_PERCENTAGE else "gives wrong results"


def _may_be_zero(mistake: Mistake) -> bool:
    return abs(mistake.expected) <= mistake.slack


def _stem(name: str) -> str:
    """What an operator and its lowering share: "sum" of relax.sum and of aten.sum.default."""
    return name.removesuffix(".default").rpartition(".")[2].strip("_")


def _listed(names: Sequence[str], conjunction: str) -> str:
    if len(names) > _MOST_OPERATORS:
        names = [*names[: _MOST_OPERATORS - 1], "others"]
    return f" {conjunction} ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
