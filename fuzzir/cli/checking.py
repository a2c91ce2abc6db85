"""What `check` does: import a model, judge it on each target, and report what fails."""

import itertools
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path

import click

from fuzzir.campaign.replay import Overrides
from fuzzir.case import Case, OptionValue
from fuzzir.case.original import FORMAT_NAMES, MALFORMED
from fuzzir.case.original.graph import can_open
from fuzzir.case.paths import is_case_file
from fuzzir.case.reader import load_case
from fuzzir.cli import check_verdicts
from fuzzir.cli.check_verdicts import Line
from fuzzir.cli.options import check_folder
from fuzzir.cli.output import BAD_USAGE, CLEAN, FOUND, HARNESS_FAILED, counted, printable, say
from fuzzir.errors import CaseError, HarnessError, UsageError
from fuzzir.files import write_folder
from fuzzir.importers.extras import require_extra
from fuzzir.importers.files import import_model, translate_model
from fuzzir.importers.values import read_inputs
from fuzzir.report.finding_folder import finding_files
from fuzzir.run.check import Checker
from fuzzir.targets import check_named_by_case, is_installed, load_target, own_passes_of
from fuzzir.targets.rules import check_own_passes
from fuzzir.targets.target import Adapter, unknown_option
from fuzzir.triage.finding import Finding
from fuzzir.triage.reduction import reduce_case
from fuzzir_compiler import Options, ir
from fuzzir_oracles.judge import Status, Verdict

_OWN_TARGETS = {".onnx": "onnxruntime", ".pt2": "inductor"}
_FORMATS = {".onnx": FORMAT_NAMES["onnx"], ".pt2": FORMAT_NAMES["torch"]}
# The first of these that any target has is the command's.
_EXIT_STATUSES = (FOUND, BAD_USAGE, HARNESS_FAILED, CLEAN)


class _InvalidModelError(CaseError):
    """No further target need be tried."""


@dataclass(frozen=True)
class ModelCheck:
    path: Path
    inputs: Path | None
    overrides: Overrides
    # Whether every target gets fuzzir's translation.
    translates: bool
    out: Path
    # For each reduction.
    seconds: float

    def run(self, names: Sequence[str]) -> int:
        given = self.overrides
        targets = [
            load_target(name, given.faults, given.python, given.passes)
            for name in names or [self._own_target()]
        ]
        self._check_options(targets)
        check_folder(self.out)
        _progress(f"reading {self.path}")
        for name in (each for each in given.passes if each not in own_passes_of(self._case)):
            advice = "`fuzzir run` tests a pass on a model, with --pass and --from"
            raise CaseError(f"{self.path}: it does not run {name}; {advice}")
        for remark in (self._description(), *self._case.note.splitlines()[1:]):
            _progress(remark)
        lines: list[Line] = []
        try:
            for target in targets:
                lines.append(self._check(target) if len(targets) == 1 else self._try(target))
        finally:  # Whatever stops one target, the verdicts before it stand.
            for line in lines:
                say(line.text)
        return min((line.exit_status for line in lines), key=_EXIT_STATUSES.index)

    def _own_target(self) -> str:
        if not is_case_file(self.path):
            return _OWN_TARGETS.get(self.path.suffix.lower(), "tvm")
        target = self._case.target
        try:
            check_named_by_case(target)
        except UsageError as error:
            raise CaseError(f"{self.path}: {error}") from None
        return target

    def _check_options(self, targets: Sequence[Adapter]) -> None:
        known = {name for target in targets for name in _option_names(target)}
        for name in (each for each in self.overrides.options if each not in known):
            raise UsageError(unknown_option("option", name, sorted(known)))
        for target in targets:
            target.check_settings(Case(ir.Module(), ()).with_options(self._options_for(target)))

    def _options_for(self, target: Adapter) -> dict[str, OptionValue]:
        known = _option_names(target)
        return {name: value for name, value in self.overrides.options.items() if name in known}

    @cached_property
    def _case(self) -> Case:
        """A model is translated only for a target that needs it."""
        if is_case_file(self.path):
            return self._saved_case()
        if self.translates:
            case = translate_model(self.path, self.inputs)
        else:
            case = import_model(self.path, self.inputs, translates=False)
        format_ = _FORMATS.get(self.path.suffix.lower(), "TVMScript")
        return case if case.original else replace(case, translated_from=format_)

    def _saved_case(self) -> Case:
        if self.inputs:
            raise UsageError(f"{self.path}: a case has its own inputs, so leave out --inputs")
        case = replace(load_case(self.path), open_bug="", origin=())
        if not case.original or (can_open(case.original) and not self.translates):
            return case
        if translation := case.translation():
            return translation
        if not self.translates:
            require_extra(case.original.format, f"{self.path}: its original")
        cause = case.untranslated or "none was made"
        raise CaseError(f"{self.path}: it has no translation: {cause}")

    @cached_property
    def _with_translation(self) -> Case:
        if is_case_file(self.path) or not self._case.original:
            return self._case
        _progress("translating it")
        return import_model(self.path, self.inputs)

    @cached_property
    def _drawn(self) -> str:
        """Which inputs the user did not give, in words."""
        case = self._case
        if is_case_file(self.path):
            return ""
        if case.original:
            count = sum(each.role == "input" for each in case.original.arguments)
        else:
            count = len(case.module.main.params)
        if self.inputs is None:
            return "its inputs are drawn, since no --inputs is given" if count else ""
        missing = count - len(read_inputs(self.inputs))
        lack = f"{self.inputs} lacks {missing} of its {counted(count, 'input')}"
        return f"{lack}, and fuzzir draws what is missing" if missing > 0 else ""

    def _description(self) -> str:
        size = counted(len(self._case.operators()), "operator")
        if original := self._case.original:
            size = f"{FORMAT_NAMES[original.format]}, {original.byte_count / 1e6:.3g} MB, {size}"
        return f"{size}; {self._drawn}" if self._drawn else size

    def _try(self, target: Adapter) -> Line:
        """One of several targets, whose error must not stop the others."""
        try:
            return self._check(target)
        except _InvalidModelError:
            raise
        except (UsageError, HarnessError, OSError) as error:
            status = BAD_USAGE if isinstance(error, UsageError) else HARNESS_FAILED
            return Line(f"ERROR: {target.name} was not checked: {error}", status)

    def _check(self, target: Adapter) -> Line:
        """What a report needs is printed on the way."""
        name, options = target.name, self._options_for(target)
        with Checker(target, self.overrides.limits) as checker:
            checker.on_step = lambda words: _progress(f"{name}: {words}")
            case = self._case.for_target(name).with_options(options)
            self._check_usable(checker, case)
            ran, verdict = checker.check_in_depth(case)
            if verdict.status == Status.UNSUPPORTED and self._with_translation is not self._case:
                case = self._with_translation.for_target(name).with_options(options)
                ran, verdict = checker.check_in_depth(case)
            checker.on_step = lambda words: None
            if verdict.failure:
                return self._report(checker, checker.form(case), ran, verdict)
            if not verdict.is_clean and ran.original and is_installed(ran.original.format):
                expectation = checker.expectation(ran, quickly=True)
                if expectation.defect:
                    raise self._invalid(expectation.defect, str(expectation.problem))
        if verdict.defect and case.expect != "refuse":
            raise self._invalid(verdict.defect, verdict.reason)
        return check_verdicts.without_failure(name, self.path.name, ran, verdict)

    def _check_usable(self, checker: Checker, case: Case) -> None:
        try:
            checker.target.check_settings(case)
            if own_passes_of(case):
                check_own_passes(checker.target)
            if case.original and case.original.format in checker.target.original_formats:
                require_extra(case.original.format, "its original")
        except UsageError as error:
            raise CaseError(f"{self.path}: {error}") from None

    def _invalid(self, defect: str, problem: str) -> _InvalidModelError:
        if defect == MALFORMED:
            return _InvalidModelError(f"{self.path}: it is invalid: {problem}")
        drawn = f" ({self._drawn})" if self._drawn else ""
        return _InvalidModelError(
            f"{self.path}: it is invalid, or its inputs do not suit it: {problem}{drawn}"
        )

    def _report(self, checker: Checker, case: Case, failing: Case, verdict: Verdict) -> Line:
        assert verdict.failure
        name, sizes = checker.target.name, [len(case.operators())]
        _progress(f"{name}: {verdict.failure.kind}: {verdict.failure.message}")
        _progress(f"{name}: reducing it; Ctrl-C keeps the smallest case so far")

        def on_smaller(smaller: Case) -> None:
            if (size := len(smaller.operators())) < sizes[-1]:
                sizes.append(size)
                _progress(f"{name}: down to {counted(size, 'operator')}")

        deadline = time.monotonic() + self.seconds
        reduction = reduce_case(
            checker, case, failing, verdict, lambda: time.monotonic() >= deadline, on_smaller
        )
        _progress(f"{name}: finding the stage to blame, and running repro.py")
        finding = reduction.finding(checker)
        report = self._write(finding, name)
        return check_verdicts.of_finding(self.path.name, failing, finding, reduction.place, report)

    def _write(self, finding: Finding, target: str) -> str:
        """A sentence that says where the report is."""
        stem = re.sub(r"[^\w.-]+", "-", f"{self.path.stem[:50]}-{target[-50:]}")
        folders = (self.out / (f"{stem}-{n}" if n > 1 else stem) for n in itertools.count(1))
        try:
            folder = next(folder for folder in folders if not folder.exists())
            write_folder(folder, finding_files(finding, was_given=True))
        except OSError as error:
            return f"The report could not be written in {self.out}: {error.strerror}"
        return f"See {folder / 'issue.md'}"


def _option_names(target: Adapter) -> set[str]:
    """The mini compiler lists none, since its campaigns draw them in their own way."""
    return {each.name for each in fields(Options)} if target.name == "mini" else set(target.options)


def _progress(line: str) -> None:
    click.echo(printable(line), err=True)
