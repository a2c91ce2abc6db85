"""A campaign in a few lines of Markdown, for a CI job's summary."""

import re
from collections.abc import Iterator

from fuzzir.campaign.summary import Entry, Summary, entries_in, unfired
from fuzzir.report.charts import possible_rules
from fuzzir.report.morning import duration
from fuzzir.report.order import reading_order

_MOST_ROWS = 100
_LONGEST_CELL = 200


def job_summary(summary: Summary) -> str:
    counts, kinds = summary["status_counts"], summary["finding_counts"]
    seconds = duration(summary["cpu_seconds"].get("total", 0))
    lines = [
        f"## fuzzir on {_code(summary['target'])}",
        "",
        ", ".join(f"{count} {status}" for status, count in counts.items())
        + f". Of the findings, {kinds['real']} are real and {kinds['seeded']} seeded."
        + f" {summary['cases']:,} cases in {seconds} of CPU time,"
        + f" and {summary['untriaged_count']:,} failing cases left untriaged.",
    ]
    for paragraph in _what_fired(summary):
        lines += ["", paragraph]
    rows = [
        (_status(e), e.id, e.kind, e.blame, e.message)
        for e in sorted(entries_in(summary), key=reading_order)
        if not e.reason
    ]
    newly_fixed = (each for each in summary["fixed"] if not each["was_fixed"])
    rows += [("fixed", e["id"], e["kind"], e["blame"], e["message"]) for e in newly_fixed]
    if rows:
        lines += ["", "| status | finding | kind | blame | message |", "|---|---|---|---|---|"]
        lines += [f"| {row[0]} | {' | '.join(map(_code, row[1:]))} |" for row in rows[:_MOST_ROWS]]
    if len(rows) > _MOST_ROWS:
        lines += ["", f"The report has {len(rows) - _MOST_ROWS} more."]
    return "\n".join(lines) + "\n"


def _what_fired(summary: Summary) -> Iterator[str]:
    if rules := summary["rule_counts"]:
        fired = sum(map(bool, rules.values()))
        yield f"{fired:,} of the target's {possible_rules(summary):,} optimisations fired."
    if passes := summary["passes"]:
        yield f"{summary['aimed_cases']:,} cases made {' or '.join(map(_code, passes))} fire."
    for name in unfired(summary):
        yield f"**No case made {_code(name)} fire, so it was not tested.**"


def _status(entry: Entry) -> str:
    remarks = {"seeded": entry.seeded, "flaky": entry.flaky, "won't fix": entry.wont_fix}
    return " ".join([entry.status, *(f"({words})" for words, holds in remarks.items() if holds)])


def _code(text: str) -> str:
    """A code span, in which nothing is markup, a link or a mention, and nothing ends the cell."""
    text = " ".join("".join(c if c.isprintable() else " " for c in text).split())[:_LONGEST_CELL]
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " * ("`" in text)
    return f"{fence}{padding}{text.replace('|', '¦')}{padding}{fence}" if text else ""
