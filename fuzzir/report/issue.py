"""issue.md: a report that can be pasted into the compiler's tracker as it is."""

import platform
import re
import shlex
import signal
from dataclasses import replace

import numpy as np

from fuzzir.case.original.graph import place_of
from fuzzir.case.writer import format_case
from fuzzir.releases.answer import releases_of
from fuzzir.report.title import way_of_failing
from fuzzir.targets import flags_to_load
from fuzzir.triage.bucket import WRONG_NUMBERS
from fuzzir.triage.finding import Finding
from fuzzir_oracles.baseline import spread
from fuzzir_oracles.baseline.noise import MULTIPLE
from fuzzir_oracles.judge import BY_BASELINE

_LONGEST_SHOWN = 20_000
_LONGEST_TITLE = 250
_LINES_SHOWN = 40
_BASELINES = {"onnx": "onnx's evaluator or the unoptimised runtime", "torch": "torch eager"}
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]")


def fenced(text: str, language: str = "text") -> str:
    """A code block that the text cannot end."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


def without_controls(text: str) -> str:
    """With escapes for the characters that drive a terminal or turn text round."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def issue_text(finding: Finding, *, was_given: bool = False) -> str:
    """A case that `was_given` is the user's, and no campaign found it."""
    case, failure = finding.case, finding.failure
    title = finding.title or f"{finding.bucket.blame} {way_of_failing(failure)}"
    parts = [f"# {_plain(f'{case.target}: {title}')}", *_caveats(finding)]
    parts += [_plain(releases)] if (releases := releases_of(case)) else []
    parts += ["## What happens", fenced(failure.whole_message or failure.message)]
    blame = [f"stage: {finding.bucket.blame}"]
    blame += [f"place: {finding.location}"] if finding.location else []
    parts += ["Where it goes wrong:", fenced("\n".join(blame))]
    if finding.needs:
        parts += ["What it needs, in fuzzir's names:", fenced(finding.needs)]
    if failure.frames:
        parts += ["The native stack, innermost frame first:", fenced("\n".join(failure.frames))]
    if case.original and (place := place_of(case.original)):
        parts += ["In the whole model, this is:", fenced(place)]
    if case.translated_from:
        parts += [f"The compiler was given fuzzir's translation of the {case.translated_from}."]
    if case.expect == "refuse" and not case.original:
        parts += ["The module is invalid, and should be refused with a diagnostic."]
    if BY_BASELINE in failure.message and case.original:
        parts += [
            f"The expected range holds the results of {_BASELINES[case.original.format]}, in the"
            " program's dtypes and in float64. It reaches beyond them by"
            f" {spread.MULTIPLE} times the spread of runs that round in other ways."
        ]
    elif BY_BASELINE in failure.message:
        parts += [
            "The expected range lies around the program's result in float64. It is"
            f" {MULTIPLE} times as wide as the spread of runs that round in other ways."
        ]
    elif failure.kind in WRONG_NUMBERS and not case.original:
        parts += [
            "The expected range is not a chosen tolerance. Interval arithmetic gives it, and it"
            " holds every result that rounding and the order of summing can explain."
        ]
    if finding.cross_check:
        parts += ["Cross-checked in float64:", fenced(finding.cross_check)]
    parts += ["## To reproduce", *_steps(finding)]
    is_shown = finding.repro_status is not None and (
        failure.kind in WRONG_NUMBERS or _last_line(failure.details) in finding.repro_output
    )
    if failure.details and not is_shown:
        parts += ["In the fuzzer's worker it gave:", fenced(_tail(failure.details))]
    parts += ["## Environment", fenced(_environment(finding))]
    parts += [f"A fuzzer, fuzzir, {'judged' if was_given else 'found'} this case and reduced it."]
    return without_controls("\n\n".join(parts)) + "\n"


def _caveats(finding: Finding) -> list[str]:
    caveats = []
    if finding.faults:
        caveats += [f"This comes from a seeded fault, not a real bug: {', '.join(finding.faults)}."]
    if finding.is_present:
        caveats += ["It is not new: the baseline's compiler fails on it too."]
    if finding.doubt:
        caveats += [f"Do not file this yet. It may be fuzzir's mistake, since {finding.doubt}."]
    if finding.case.before:
        count = len(finding.case.before)
        caveats += [
            f"It is flaky: it happens only after other programs in one process, here {count}."
        ]
    elif finding.flaky:
        caveats += ["It is flaky: it does not happen every time in a fresh process."]
    elif finding.repro_status == 0:
        caveats += ["It happens in fuzzir's worker, and the script alone did not show it."]
    elif not finding.reduced:
        faults = [word for name in finding.faults for word in ("--fault", name)]
        command = shlex.join(
            ["fuzzir", "reduce", "case.fzr", *faults, *flags_to_load(finding.case)]
        )
        caveats += [f"Time ran out before it was fully reduced. `{command}` goes on."]
    return caveats


def _steps(finding: Finding) -> list[str]:
    case, script = finding.case, str(finding.reproducer["repro.py"])
    if case.target == "mini":
        flags = "".join(f" --fault {shlex.quote(name)}" for name in finding.faults)
        steps = [fenced(f"fuzzir replay case.fzr{flags}\npython repro.py", "sh")]
        script = format_case(replace(case, note=""))
    else:
        steps = [f"Run {' beside '.join(f'`{name}`' for name in finding.reproducer)}:"]
    if len(script) <= _LONGEST_SHOWN:
        steps += [fenced(script, "python")]
    if (status := finding.repro_status) is not None:
        name = {each.value: each.name for each in signal.Signals}.get(-status)
        end = f"dies of {name}" if name else f"exits with status {status}"
        output = finding.repro_output.strip()
        steps += [f"The script {end}" + (", after printing:" if output else ".")]
        steps += [fenced(_tail(output))] * bool(output)
    return steps


def _environment(finding: Finding) -> str:
    case = finding.case
    lines = [finding.version]
    if ", Python " not in finding.version:  # Another interpreter names its own.
        lines += [f"Python {platform.python_version()}, NumPy {np.__version__}"]
    lines += [f"{platform.system()} on {platform.machine()}, CPU"]
    lines += [f"{name} = {value}" for name, value in case.options]
    lines += [f"passes: {', '.join(case.passes or ())}"] * bool(case.passes)
    return "\n".join(filter(None, lines))


def _plain(text: str) -> str:
    """For a heading, where a stage's or an operator's name must not become markup or a mention."""
    words = " ".join(text.split())[:_LONGEST_TITLE]
    return re.sub(r"([\]\[\\`*<>#&@~$]|(?<![^\W_])_|:(?=/))", r"\\\1", words)


def _last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2]


def _tail(text: str) -> str:
    lines = [line[:400] for line in text.strip().split("\n")]
    return "\n".join(["...", *lines[-_LINES_SHOWN:]] if len(lines) > _LINES_SHOWN else lines)
