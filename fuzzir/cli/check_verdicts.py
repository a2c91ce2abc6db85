"""The line that `check` ends on for each target, in plain words."""

from typing import NamedTuple

from fuzzir.case import Case
from fuzzir.cli.output import CLEAN, FOUND, HARNESS_FAILED, counted
from fuzzir.run.check import translation_remark
from fuzzir.triage.finding import Finding
from fuzzir_oracles.judge import Status, Verdict
from fuzzir_oracles.outcome import Kind

_MOST_LISTED = 8
_WHAT_HAPPENS = {
    Kind.WRONG_VALUE: "gives wrong results",
    Kind.NON_FINITE: "gives NaN or infinity where a number is right",
    Kind.WRONG_TYPE: "gives a result of the wrong shape or dtype",
    Kind.CHANGED_INPUT: "overwrites an input",
    Kind.CRASH: "crashes",
    Kind.TIMEOUT: "does not finish in time",
    Kind.OUT_OF_MEMORY: "runs out of memory",
    Kind.INVALID_ACCEPTED: "accepts a program that it should reject",
}


class Line(NamedTuple):
    text: str
    exit_status: int


def without_failure(target: str, model: str, ran: Case, verdict: Verdict) -> Line:
    # The model's name says already that it is a translation.
    remarks = "; ".join(x for x in verdict.reason.split("; ") if x != translation_remark(ran))
    model, reason = _named(model, ran), f": {remarks}" if remarks else ""
    if verdict.defect:
        return Line(f"PASS: {target} refuses {model}, as it should{reason}", CLEAN)
    if verdict.is_clean:
        return Line(f"PASS: {target} compiles {model} correctly on these inputs{reason}", CLEAN)
    if verdict.status == Status.UNSUPPORTED:
        text = f"UNSUPPORTED: {target} does not take {model}, so nothing was checked{reason}"
        return Line(text, HARNESS_FAILED)
    text = f"INCONCLUSIVE: fuzzir cannot tell whether {target} is right on {model}{reason}"
    return Line(text, FOUND)


def of_finding(model: str, ran: Case, finding: Finding, place: str, report: str) -> Line:
    """`report` is a sentence that says where the report is."""
    what = _WHAT_HAPPENS.get(finding.failure.kind, "fails with an error")
    parts = [f"FAIL: {ran.target} {what} on {_named(model, ran)}."]
    if operators := finding.case.operators():
        is_short = len(operators) <= _MOST_LISTED
        listed = ", ".join(operators) if is_short else counted(len(operators), "operator")
        lead = "It takes only" if finding.reduced else "Reduction stopped early, with"
        parts.append(" ".join(filter(None, [lead, listed, place])) + ".")
    else:
        parts.append("It takes no operator at all.")
    parts.append(f"The stage to blame is {finding.bucket.blame}.")
    if finding.location:
        parts.append(f"It goes wrong in {finding.location}.")
    if finding.doubt:
        parts.append(f"This may be fuzzir's mistake, since {finding.doubt}.")
    return Line(" ".join([*parts, report]), FOUND)


def _named(model: str, ran: Case) -> str:
    return f"fuzzir's translation of {model}" if ran.translated_from else model
