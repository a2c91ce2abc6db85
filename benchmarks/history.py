"""Fuzzes old releases with nothing known, and counts the findings that a later release fixes.

Such a finding is a bug that the compiler's maintainers confirmed, and nobody here labelled. Each is
bisected to the release that fixed it. Name RELEASES as TARGET=VERSION, or none to run them all.
The results go in benchmarks/history/, where those of an earlier run of that release are replaced.
A run that --out already holds is only counted again.
"""

import csv
import json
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
from fuzzir.case.writer import save_case
from fuzzir.releases import environments
from fuzzir.report.morning import harm

RELEASES = (
    *("onnxruntime=1.18.1", "onnxruntime=1.24.4", "onnxruntime=1.30.0", "tvm=0.25.0.post1"),
    *("iree=3.9.0", "openvino=2025.4.1", "xla=0.8.2"),
)
RESULTS = Path(__file__).resolve().with_name("history")
FUZZIR, NNSMITH = "fuzzir", "NNSmith"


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


def fixed_among(run: Run, findings: list[Path]) -> Iterator[Fixed]:
    """Those that pass on the installed release. Their cases are kept."""
    kept = RESULTS / f"{run.fuzzer}-{run.target}-{run.version}".lower()
    shutil.rmtree(kept, ignore_errors=True)
    replayed = fuzzir("replay", "--jobs", 1, *(folder / "case.fzr" for folder in findings))
    for folder in findings:
        if f"PASS {folder / 'case.fzr'}" not in replayed.stdout:
            continue
        print(f"bisecting {folder.name}", file=sys.stderr, flush=True)
        bisected = fuzzir("bisect", folder, "--from", run.version, "--bad", run.version)
        case, issue = load_case(folder / "case.fzr"), (folder / "issue.md").read_text()
        if not (first_fixed := case.recorded("first_fixed")):
            continue
        kept.mkdir(parents=True, exist_ok=True)
        save_case(case, kept / f"{folder.name}.fzr")
        title = issue.partition("\n")[0].partition(": ")[2]
        kind = harm(re.findall(r"(?m)^\S+: fails: ([\w-]+)", bisected.stdout)[0])
        blame = re.findall(r"(?m)^stage: (.*)", issue)[0]
        operators = " ".join(sorted(set(case.operators())))
        yield Fixed(*run[:3], first_fixed, folder.name, kind, blame, operators, title)


def count_distinct(findings: Iterable[Fixed]) -> int:
    """One release often fixes many bugs. Its findings count as one if they share an operator.

    So do those that share an optimiser. This errs towards too few.
    """
    groups: list[set[tuple[str, str, str]]] = []
    for each in findings:
        # A module and an original spell one operator in two ways.
        names = [re.sub(r"[\W_]", "", name).lower() for name in each.operators.split()]
        names += [each.blame] if "/" in each.blame or not names else []
        marks = {(each.target, each.first_fixed, name) for name in names}
        joined = [group for group in groups if group & marks]
        groups = [group for group in groups if group not in joined] + [marks.union(*joined)]
    return len(groups)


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
        if not out.exists():
            history_of_nnsmith.fuzz(python, seconds, seed, out)
        used, reports, models = history_of_nnsmith.fixed_reports(python, out)
        findings = [folder for model in models if (folder := _as_finding(model, python))]
    else:
        flags = "--target", target, "--python", python, "--seed", seed, "--jobs", 1, "--time", "1d"
        if not out.exists():
            campaign_in(out, lambda summary: summary["cpu_seconds"]["total"] >= seconds, *flags)
        summary = json.loads((out / "summary.json").read_text())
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
        print(f"{fuzzer}: {count_distinct(own)} distinct, {in_runtime} of them in ONNX Runtime")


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
