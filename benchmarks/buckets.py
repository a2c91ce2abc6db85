"""Triages the labelled failing cases in causes/ as a campaign would, and scores its findings.

    python benchmarks/buckets.py OUT --half test [--known corpora/upstream] [TARGET ...]

The labels are model-labelled. Triage is tuned on the half "tune" alone.
"""

import argparse
import csv
import math
import tarfile
from collections import defaultdict
from pathlib import Path

from fuzzir.campaign.driver import Driver
from fuzzir.campaign.jobs import Report, Triage
from fuzzir.campaign.known import read_known
from fuzzir.campaign.settings import Settings
from fuzzir.campaign.statistics import Statistics
from fuzzir.campaign.store import Store
from fuzzir.case.reader import load_case
from fuzzir.run.check import Checker
from fuzzir.targets import load_target

CAUSES = Path(__file__).with_name("causes")
TARGETS = "onnxruntime", "tvm", "iree"

# By finding, the causes of each case that was counted with it.
Buckets = dict[str, list[list[str]]]


def rows_of(name: str, target: str) -> list[dict[str, str]]:
    with (CAUSES / name).open(newline="") as file:
        return [row for row in csv.DictReader(file, delimiter="\t") if row["target"] == target]


def triage_all(target: str, half: str, known: list[Path], out: Path) -> tuple[Buckets, Statistics]:
    with tarfile.open(CAUSES / f"{target}.tar.xz") as archive:
        archive.extractall(out / "cases" / target, filter="data")
    adapter, buckets = load_target(target), defaultdict(list)
    settings = Settings(out / target, 0, target=target, version=adapter.version)
    with (
        Store(settings.out, resume=False) as store,
        Driver(settings, lambda: False) as driver,
        Checker(adapter) as checker,
    ):
        statistics = Statistics(settings, store)
        statistics.take_over(read_known(known, target))
        statistics.commit(0)
        for job in statistics.findings.rechecks():
            (report,) = driver(job)
            statistics.charge(report)
            statistics.add_recheck(job, report)
        for row in (each for each in rows_of("labels.tsv", target) if each["half"] == half):
            case = load_case(out / "cases" / target / f"{row['index']}.fzr")
            before = {name: each.count for name, each in statistics.findings.entries.items()}
            verdict = checker.check(case)
            if not verdict.failure:
                print(f"{target} {row['index']} does not fail here")
                continue
            (index,) = statistics.cursor.take(1)
            statistics.add_run(Report(index, verdict, case=case), is_mutant=False)
            # The crashes that triage meets on its way have no label.
            while waiting := statistics.next_for_triage():
                if waiting.index == index:
                    (report,) = driver(Triage(waiting, statistics.findings.knowledge(), math.inf))
                    statistics.charge(report)
                    statistics.add_triage(waiting, report)
            entries = statistics.findings.entries.items()
            name = next((n for n, each in entries if each.count > before.get(n, 0)), "untriaged")
            buckets[name].append(row["causes"].split(","))
            seconds = statistics.totals.cpu_seconds["triage"]
            print(f"{row['index']}\t{row['causes']}\t{name}\t{seconds:.1f}", flush=True)
        statistics.commit(0)
    return buckets, statistics


def score(target: str, buckets: Buckets, statistics: Statistics) -> None:
    """A finding mixes causes if there is none that all its cases have."""
    cases = [causes for each in buckets.values() for causes in each]
    count = len({causes[0] for causes in cases})
    mixed = [name for name, each in buckets.items() if not set.intersection(*map(set, each))]
    seconds = statistics.totals.cpu_seconds
    print(
        f"{target}: {len(cases)} cases, {count} causes, {len(buckets)} findings"
        f" ({len(buckets) / count:.2f} a cause), {len(mixed)} mixed {mixed},"
        f" {seconds['triage']:.0f} CPU seconds of triage and {seconds['recheck']:.0f} of rechecks"
    )
    entries = statistics.findings.entries
    if any(entry.status == "known" for entry in entries.values()):
        unseen = {row["cause"] for row in rows_of("causes.tsv", target) if row["corpus"] == "none"}
        new = [name for name in buckets if name in entries and entries[name].status == "new"]
        found = {cause for name in new for causes in buckets[name] for cause in causes} & unseen
        hidden = {cause for causes in cases for cause in causes} & unseen - found
        print(f"  {len(new)} called new, for {len(found)} new causes; missed: {sorted(hidden)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("targets", nargs="*", default=TARGETS)
    parser.add_argument("--half", choices=("tune", "test"), default="test")
    parser.add_argument("--known", type=Path, action="append", default=[])
    given = parser.parse_args()
    for target in given.targets:
        score(target, *triage_all(target, given.half, given.known, given.out))


if __name__ == "__main__":
    main()
