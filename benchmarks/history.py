"""Fuzzes old releases with nothing known, and counts the findings that a later release fixes.

Such a finding is a bug that the compiler's maintainers confirmed, and nobody here labelled. Each is
bisected to the release that fixed it. Name RELEASES as TARGET=VERSION, or none to run them all.
The results go in benchmarks/history/, where those of an earlier run of that release are replaced.
A run that --out already holds is only counted again.
"""

import csv
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import click
import history_of_nnsmith
from campaigns import campaign_in

from fuzzir import load_case
from fuzzir.campaign.summary import read_summary
from fuzzir.case.writer import save_case
from fuzzir.errors import template
from fuzzir.releases import environments
from fuzzir.report.order import harm
from fuzzir_compiler import ir

RELEASES = (
    *("onnxruntime=1.18.1", "onnxruntime=1.24.4", "onnxruntime=1.30.0", "tvm=0.25.0.post1"),
    *("iree=3.9.0", "openvino=2025.4.1", "xla=0.8.2"),
)
RESULTS = Path(__file__).resolve().with_name("history")
FUZZIR, NNSMITH = "fuzzir", "NNSmith"
# In characters. An error begins with the operator, and ends with the cause.
_END_OF_AN_ERROR = 40


class Run(NamedTuple):
    fuzzer: str
    target: str
    version: str
    seed: str
    cpu_seconds: str
    reports: str


class Fixed(NamedTuple):
    fuzzer: str
    target: str
    version: str
    first_fixed: str
    case: str
    kind: str
    blame: str
    operators: str
    title: str


def fuzzir(*arguments: object) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-m", "fuzzir", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def _replayed(word: str, findings: list[Path], *flags: object) -> dict[Path, str]:
    """Those for which `replay` prints that word, each with its kind of failure, if any."""
    said = fuzzir("replay", "--jobs", 1, *flags, *(each / "case.fzr" for each in findings)).stdout
    lines = re.findall(rf"(?m)^{word} (.*?)/case\.fzr(?:: ([\w-]+))?", said)
    return {Path(folder): kind for folder, kind in lines}


def fixed_among(run: Run, findings: list[Path]) -> Iterator[Fixed]:
    """Those that pass on the installed release, and fail again on the old. It keeps their cases."""
    kept = _kept_cases(*run[:3])
    shutil.rmtree(kept, ignore_errors=True)
    passing = list(_replayed("PASS", findings))
    python = environments.folder_of(run.target, run.version)
    for folder, kind in _replayed("FAIL", passing, "--python", python).items():
        if not load_case(folder / "case.fzr").recorded("first_fixed"):
            print(f"bisecting {folder.name}", file=sys.stderr, flush=True)
            fuzzir("bisect", folder, "--from", run.version, "--bad", run.version)
        case, issue = load_case(folder / "case.fzr"), (folder / "issue.md").read_text()
        if not (first_fixed := case.recorded("first_fixed")):
            continue
        kept.mkdir(parents=True, exist_ok=True)
        save_case(case, kept / f"{folder.name}.fzr")
        title = issue.partition("\n")[0].partition(": ")[2]
        blame = re.findall(r"(?m)^stage: (.*)", issue)[0]
        operators = " ".join(sorted(set(case.operators())))
        yield Fixed(*run[:3], first_fixed, folder.name, harm(kind), blame, operators, title)


def count_distinct(findings: Iterable[Fixed]) -> int:
    """Findings that two releases fix are two bugs. Those of one release are joined on any hint."""
    groups: list[set[tuple[str, str, str]]] = []
    for each in findings:
        marks = {(each.target, each.first_fixed, hint) for hint in _hints(each)}
        joined = [group for group in groups if group & marks]
        groups = [group for group in groups if group not in joined] + [marks.union(*joined)]
    return len(groups)


def _hints(finding: Fixed) -> Iterator[str]:
    """What it could share with another finding of its cause."""
    case = load_case(_kept_cases(*finding[:3]) / f"{finding.case}.fzr")
    operators, place = finding.operators.split(), case.recorded("location").split()[:1]
    # A module and an original spell one operator in two ways.
    yield from (re.sub(r"[\W_]", "", name).lower() for name in [*operators, *place])
    # One fix may mend a whole family, such as all reductions.
    families = {ir.OPERATORS[name].family for name in operators if name in ir.OPERATORS}
    yield from (f"{finding.kind} {finding.blame} {family}" for family in families)
    if "/" in finding.blame or not operators:
        yield finding.blame
    if finding.kind == "error":
        yield template(case.recorded("fails_with"))[-_END_OF_AN_ERROR:]


def _kept_cases(fuzzer: str, target: str, version: str) -> Path:
    return RESULTS / f"{fuzzer}-{target}-{version}".lower()


def _read(name: str) -> list[list[str]]:
    path = RESULTS / name
    return list(csv.reader(path.read_text().splitlines(), "excel-tab"))[1:] if path.exists() else []


def _replace(name: str, fields: Iterable[str], run: Run, rows: Iterable[tuple[str, ...]]) -> None:
    others = [row for row in _read(name) if tuple(row[:3]) != run[:3]]
    RESULTS.mkdir(exist_ok=True)
    with (RESULTS / name).open("w") as file:
        writer = csv.writer(file, "excel-tab", lineterminator="\n")
        writer.writerows([fields, *sorted([*others, *map(list, rows)])])


def measure(fuzzer: str, release: str, seconds: float, seed: int, out: Path) -> None:
    target, version = release.split("=")
    if not environments.is_built(target, version):
        environments.build(target, version)
    python = environments.folder_of(target, version)
    out /= f"{fuzzer}-{target}-{version}-{seed}".lower()
    if fuzzer == NNSMITH:
        history_of_nnsmith.fuzz(python, seconds, seed, out)
        used, reports, models = history_of_nnsmith.fixed_reports(python, out)
        findings = [folder for model in models if (folder := _as_finding(model, python))]
    else:
        flags = "--target", target, "--python", python, "--seed", seed, "--jobs", 1, "--time", "1d"
        if not out.exists():
            campaign_in(out, lambda summary: summary["cpu_seconds"]["total"] >= seconds, *flags)
        summary = read_summary(out)
        used, reports = summary["cpu_seconds"]["total"], len(summary["findings"])
        findings = [out / each["path"] for each in summary["findings"] if not each["flaky"]]
    run = Run(fuzzer, target, version, str(seed), f"{used:.0f}", str(reports))
    _replace("fixed.tsv", Fixed._fields, run, list(fixed_among(run, findings)))
    _replace("runs.tsv", Run._fields, run, [run])


def _as_finding(model: Path, python: Path) -> Path | None:
    """NNSmith's reports are not reduced, so fuzzir does that for it, outside its time."""
    case, folder = model.with_suffix(".fzr"), model.with_suffix("")
    inputs = model.with_suffix(".inputs.npz")
    fuzzir("import", model, "--inputs", inputs, "--target", "onnxruntime", "-o", case)
    reduced = fuzzir("reduce", case, "--python", python, "--report", folder, "--time", "1m")
    if reduced.returncode:
        print(f"{model.name} is left out: {reduced.stderr.strip()}", file=sys.stderr)
    return None if reduced.returncode else folder


def show() -> None:
    runs, fixed = [Run(*row) for row in _read("runs.tsv")], [Fixed(*r) for r in _read("fixed.tsv")]
    print("| fuzzer | release | seed | CPU seconds | reports | fixed since | distinct |")
    print("|---" * 7 + "|")
    for run in runs:
        own = [each for each in fixed if each[:3] == run[:3]]
        cells = run.fuzzer, f"{run.target} {run.version}", *run[3:], len(own), count_distinct(own)
        print(f"| {' | '.join(map(str, cells))} |")
    for fuzzer in sorted({run.fuzzer for run in runs}):
        own = [each for each in fixed if each.fuzzer == fuzzer]
        in_runtime = count_distinct(each for each in own if each.target == "onnxruntime")
        silent = count_distinct(each for each in own if each.kind == "wrong result")
        releases = {(each.target, each.first_fixed.split()[-1]) for each in own}
        print(
            f"{fuzzer}: {count_distinct(own)} distinct, of which {in_runtime} in ONNX Runtime and"
            f" {silent} with wrong results, fixed by {len(releases)} releases"
        )


@click.command(help=__doc__)
@click.argument("releases", nargs=-1)
@click.option("--fuzzer", type=click.Choice([FUZZIR, NNSMITH]), multiple=True)
@click.option("--minutes", default=15.0, show_default=True, help="CPU time for each run.")
@click.option("--seed", type=int, help="Without it, the saved results are only printed.")
@click.option("--out", type=click.Path(resolve_path=True, path_type=Path), help="Keeps the runs.")
def main(
    releases: tuple[str, ...],
    fuzzer: tuple[str, ...],
    minutes: float,
    seed: int | None,
    out: Path | None,
) -> None:
    for release in (releases or RELEASES) if seed is not None else ():
        for each in fuzzer or (FUZZIR, NNSMITH):
            if each == FUZZIR or release.startswith("onnxruntime="):
                with tempfile.TemporaryDirectory() as folder:
                    measure(each, release, 60 * minutes, seed or 0, out or Path(folder))
    show()


if __name__ == "__main__":
    main()
