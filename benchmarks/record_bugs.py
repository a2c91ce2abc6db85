"""Adds labelled findings to corpora/upstream and reports/findings, and counts the index anew.

Each line of LABELS has these fields, with tabs between them:

\b
  a finding's folder
  "bug", "limitation" for a missing feature or a clean refusal, or "duplicate"
  its name, such as tvm-sum-drops-nan; for a duplicate, the name of the bug that it repeats
  the compiler at fault, which for the target iree may be torch-mlir
  what goes wrong, in one line
  a link to an upstream report, "none found" or "not searched"
"""

import re
import shutil
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import click

from fuzzir import load_case
from fuzzir.campaign.corpus import promoted
from fuzzir.campaign.known import id_in_corpus
from fuzzir.campaign.marks import DUPLICATE_OF
from fuzzir.campaign.replay import Overrides
from fuzzir.case.writer import save_case
from fuzzir.report.order import harm

ROOT = Path(__file__).resolve().parent.parent
CORPUS, REPORTS = ROOT / "corpora/upstream", ROOT / "reports/findings"
INDEX = REPORTS / "README.md"
HEADINGS = {"bug": "## Bugs", "limitation": "## Missing features and clean refusals"}
_COUNTS = "## Counts"
_ROW = re.compile(r"(?m)^\| \[([\w-]+)\]\(\S+\) \| (\S+) \| [^|]+ \| (.*) \| ([^|]+) \|$")


class Row(NamedTuple):
    name: str
    compiler: str
    symptom: str
    upstream: str

    @property
    def kind(self) -> str:
        return harm(load_case(CORPUS / f"{self.name}.fzr").open_bug)


def read_index() -> dict[str, list[Row]]:
    text = INDEX.read_text()
    sections = {label: text.partition(f"\n{words}\n")[2] for label, words in HEADINGS.items()}
    return {
        label: [Row(*cells) for cells in _ROW.findall(section.partition("\n## ")[0])]
        for label, section in sections.items()
    }


def index_text(rows: dict[str, list[Row]]) -> str:
    """The introduction stays as it is."""
    kinds = {row: row.kind for each in rows.values() for row in each}
    counts: Counter[tuple[str, str]] = Counter()
    for label, each in rows.items():
        for row in each:
            for compiler in (row.compiler, "all"):
                counts[compiler, label] += 1
                counts[compiler, kinds[row]] += label == "bug"
    columns = "bug", "wrong result", "crash", "limitation"
    lines = [INDEX.read_text().partition(_COUNTS)[0] + _COUNTS, ""]
    lines += _table("compiler", "bugs", "silent wrong results", "crashes", "listed apart")
    for compiler in [*sorted({row.compiler for row in kinds}), "all"]:
        lines.append(_line(compiler, *(counts[compiler, column] for column in columns)))
    for label, heading in HEADINGS.items():
        lines += ["", heading, "", *_table("report", "compiler", "kind", "symptom", "upstream")]
        for row in sorted(rows[label]):
            link = f"[{row.name}]({row.name}/issue.md)"
            lines.append(_line(link, row.compiler, kinds[row], row.symptom, row.upstream))
    return "\n".join(lines) + "\n"


def _line(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def _table(*headings: str) -> list[str]:
    return [_line(*headings), "|---" * len(headings) + "|"]


def record(folder: Path, label: str, name: str) -> bool:
    """False if its case now passes. A report stays as fuzzir wrote it, with a link to the case."""
    if label != "duplicate" and (CORPUS / f"{name}.fzr").exists():
        raise click.UsageError(f"{name} is taken")
    _, case = promoted(folder, CORPUS, Overrides())
    if not case.open_bug:
        return False
    if label == "duplicate":
        other = id_in_corpus(CORPUS / f"{name}.fzr", load_case(CORPUS / f"{name}.fzr"))
        path = CORPUS / "duplicates" / f"{name}-{folder.name[-6:]}.fzr"
        save_case(case.with_origin({DUPLICATE_OF: other}), path)
        return True
    # Two nights can give one id to two causes.
    save_case(case.with_origin({"finding": f"corpus-{name}"}), CORPUS / f"{name}.fzr")
    (REPORTS / name).mkdir()
    for path in folder.glob("repro.*"):
        shutil.copy(path, REPORTS / name)
    place = f"corpora/upstream/{name}.fzr"
    link = f"The case is [{place}](../../../{place}).\n"
    (REPORTS / name / "issue.md").write_text((folder / "issue.md").read_text() + link)
    return True


@click.command(help=__doc__)
@click.argument("labels", type=click.Path(exists=True, path_type=Path), required=False)
def main(labels: Path | None) -> None:
    rows = read_index()
    lines = [line.split("\t") for line in labels.read_text().splitlines()] if labels else []
    try:
        for folder, label, name, *words in sorted(lines, key=lambda line: line[1] == "duplicate"):
            if not record(Path(folder), label, name):
                print(f"{folder} passes now, and is left out")
            elif label != "duplicate":
                rows[label].append(Row(name, *(each.replace("|", r"\|") for each in words)))
    finally:
        INDEX.write_text(index_text(rows))


if __name__ == "__main__":
    main()
