"""report.html: one self-contained page for a campaign, made from its folder alone."""

import math
import shlex
from dataclasses import replace
from pathlib import Path
from typing import Any

from fuzzir.campaign.summary import FRESH, Entry, Summary, entries_in, read_summary
from fuzzir.case.reader import load_case
from fuzzir.case.writer import format_case
from fuzzir.errors import UsageError
from fuzzir.files import write_whole
from fuzzir.releases.answer import releases_of
from fuzzir.report import charts
from fuzzir.report.drawing import draw_module
from fuzzir.report.finding_folder import SIBLING, read_evidence
from fuzzir.report.issue import without_controls
from fuzzir.report.order import harm, reading_order
from fuzzir.report.relaxations import in_words
from fuzzir.targets import flags_to_load
from fuzzir.triage.pattern import stored_pattern
from fuzzir_compiler import ir

FILE = "report.html"
_LONGEST_TEXT = 20_000
_SHADES = 5


def write_report(folder: Path) -> Path:
    import jinja2  # Not before a campaign's first case.

    summary = read_summary(folder)
    entries = entries_in(summary)
    cards = [_card(folder, summary, entry) for entry in entries]
    cards.sort(key=lambda card: reading_order(card["entry"], card.get("pattern")))
    rules = summary["rule_counts"]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        thousands="{:,}".format, duration=duration, in_words=in_words, harm=harm
    )
    page = environment.get_template(FILE).render(
        summary=summary,
        FRESH=FRESH,
        findings=[card for card in cards if not card["entry"].reason],
        doubts=[card for card in cards if card["entry"].reason],
        timeline=charts.findings_over_time(entries, summary),
        reach=charts.reach_over_time(summary),
        possible_rules=charts.possible_rules(summary),
        fired=sorted(((rule, n) for rule, n in rules.items() if n), key=lambda each: each[1]),
        never_fired=[name for name in summary["not_reached"] if name in rules],
        coverage=_coverage(summary),
        dtypes=ir.DTYPES,
        accounts=_accounts(summary),
        not_reached=_by_operator([name for name in summary["not_reached"] if name not in rules]),
        not_taken=_by_operator(summary["not_taken"]),
    )
    write_whole(folder / FILE, without_controls(page).encode(errors="backslashreplace"))
    return folder / FILE


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def _card(folder: Path, summary: Summary, entry: Entry) -> dict[str, Any]:
    flags = [word for name in summary["faults"] for word in ("--fault", name)] * entry.seeded
    replay = ["fuzzir", "replay", f"{entry.path}/case.fzr", *flags]
    card: dict[str, Any] = {
        "entry": entry,
        "replay": shlex.join(replay),
        "evidence": read_evidence(folder / entry.path),
        "siblings": sorted(
            {
                path.stem.removeprefix(SIBLING).partition("-")[0]
                for path in (folder / entry.path).glob(f"{SIBLING}*.fzr")
            }
            - set(entry.operators)
        ),
    }
    try:
        case = load_case(folder / entry.path / "case.fzr")
    except UsageError as error:
        return card | {"text": str(error).replace(f"{folder}/", ""), "drawings": []}
    text = format_case(replace(case, note="", origin=())).replace("\n\n\n", "\n\n")
    drawings = draw_module(case.module)
    return card | {
        "replay": shlex.join(replay + flags_to_load(case)),
        "text": text[:_LONGEST_TEXT],
        "drawings": drawings,
        "releases": releases_of(case),
        "pattern": stored_pattern(case),
    }


def _coverage(summary: Summary) -> dict[str, list[tuple[str, str]]]:
    """For each operator and dtype, a class for its cell and the words for it."""
    counts, unreached = summary["operator_dtype_counts"], set(summary["not_reached"])
    most = max([2, *(count for each in counts.values() for count in each.values())])

    def cell(operator: str, dtype: str) -> tuple[str, str]:
        if (count := counts[operator].get(dtype)) is None:
            return "none", ""
        if count < 1:
            is_untaken = f"{operator} {dtype}" not in unreached
            return ("untaken", "left out") if is_untaken else ("unreached", "not reached")
        return f"shade{1 + int((_SHADES - 1) * math.log(count) / math.log(most))}", f"{count:,}"

    return {operator: [cell(operator, dtype) for dtype in ir.DTYPES] for operator in counts}


def _accounts(summary: Summary) -> list[tuple[str, float, float]]:
    seconds = {name: value for name, value in summary["cpu_seconds"].items() if value > 0}
    total = seconds.pop("total", 0)
    seconds["other"] = max(total - sum(seconds.values()), 0)
    whole = max(sum(seconds.values()), 1e-9)
    return [(n, s, 100 * s / whole) for n, s in sorted(seconds.items(), key=lambda each: -each[1])]


def _by_operator(names: list[str]) -> list[str]:
    """An entry is an operator and a dtype."""
    dtypes: dict[str, list[str]] = {}
    for name, _, dtype in (each.partition(" ") for each in names):
        dtypes.setdefault(name, []).append(dtype)
    whole = {name: len(operator.dtypes) for name, operator in ir.OPERATORS.items()}
    return [
        name if len(each) == whole.get(name) else f"{name} ({', '.join(each)})"
        for name, each in dtypes.items()
    ]
