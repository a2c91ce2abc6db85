"""Opens summary.json, campaign.db, corpus.json and evidence.json, whichever release wrote them.

Each is brought up to today's format and then checked against schemas.py, so that no other module
knows of an older format or meets a damaged file.

To change what a file holds, raise its number here, add the step from the number before to its
`open_` function, and freeze a sample of the new format in tests/formats/.
"""

import json
from typing import Any

import msgspec

from fuzzir.campaign import schemas
from fuzzir.errors import UsageError

SUMMARY_FORMAT = 3
DATABASE_FORMAT = 4
CORPUS_FORMAT = 1
EVIDENCE_FORMAT = 2

# Format 1 of the summary gained these keys without a new number, so a file may lack any of them.
_SUMMARY_1_DEFAULTS: dict[str, Any] = {
    "version": "",
    "strict": False,
    **{key: [] for key in ("faults", "parts", "findings", "doubts", "fixed", "unchecked")},
    **{key: [] for key in ("contract_differences", "not_reached", "not_taken", "harness_errors")},
    **{key: {} for key in ("options", "cpu_seconds", "verdicts", "unsupported_reasons")},
    **{key: {} for key in ("operator_counts", "operator_dtype_counts", "rule_counts")},
    **dict.fromkeys(("elements", "tight_elements", "avoided_cases", "untriaged_count"), 0),
    **dict.fromkeys(("neighbour_cases", "neighbour_failures", "harness_error_count"), 0),
}
_SUMMARY_2_DEFAULTS: dict[str, Any] = {
    "passes": [],
    **{key: {} for key in ("rule_first_cpu_seconds", "unreachable_rules")},
    **dict.fromkeys(("aimed_cases", "dropped_cases", "mutant_cases"), 0),
}
# Format 2 added all but the first.
_ENTRY_1_DEFAULTS = {"status": "new", "title": "", "needs": "", "aliases": [], "wont_fix": False}


def parse_json(text: str, place: str) -> Any:
    """Python's parser gives a line and a column, and reads the surrogates that a path may hold."""
    try:
        return json.loads(text, parse_constant=str)
    except json.JSONDecodeError as error:
        raise UsageError(f"{place}:{error.lineno}:{error.colno}: {error.msg}") from None
    except (RecursionError, ValueError):
        raise UsageError(f"{place}: it is nested too deeply, or a number is too long") from None


def format_of(stored: Any, newest: int, place: str) -> int:
    """The number of its format. Raises `UsageError` unless this release can open it."""
    number = stored.get("format") if isinstance(stored, dict) else None
    if type(number) is not int:
        raise UsageError(f"{place}: it has no format number, so fuzzir did not write it")
    if not 1 <= number <= newest:
        raise UsageError(f"{place}: format {number} is unknown; this fuzzir reads up to {newest}")
    return number


def open_summary(stored: Any, place: str) -> dict[str, Any]:
    """A parsed summary.json, in today's format."""
    format_of(stored, SUMMARY_FORMAT, place)
    summary = {**_SUMMARY_1_DEFAULTS, **_SUMMARY_2_DEFAULTS, **stored}
    for key in ("findings", "doubts"):
        if isinstance(summary[key], list):
            summary[key] = [_with_defaults(each, **_ENTRY_1_DEFAULTS) for each in summary[key]]
    _check(summary, schemas.Summary, place)
    if "elements" not in stored:
        # Cases stand in for the elements, as weights of the share.
        summary["elements"] = 1000 * summary["cases"]
        summary["tight_elements"] = round(summary["elements"] * summary["tight_share"])
    return summary


def open_state(stored: dict[str, Any], place: str) -> dict[str, Any]:
    """The parsed rows of a campaign.db, in today's format."""
    format_of(stored, DATABASE_FORMAT, place)
    # Format 1 gained these keys without a new number. Format 2 ignores its "sightings", since a
    # finding's case holds its pattern.
    state: dict[str, Any] = _with_defaults(stored, untriaged=[], unexplored={})
    # Format 3 added the passes, the feedback and the blanks.
    state["settings"] = _with_defaults(state.get("settings"), starts=[], passes=[], feedback=None)
    state["cursor"] = _with_defaults(state.get("cursor"), blanks=0)
    # Format 4 added this.
    state.setdefault("longest_recognition", 0.0)
    _check(state, schemas.State, place)
    state["summary"] = summary = open_summary(state.get("summary"), f"{place}: summary")
    listed = {each["id"] for each in summary["findings"] + summary["doubts"]}
    if not listed.issuperset(name for _, name in state["causes"]):
        raise UsageError(f"{place}: causes names a finding that its summary lacks")
    return state


def open_corpus(stored: Any, place: str) -> dict[str, Any]:
    """A parsed corpus.json, in today's format."""
    format_of(stored, CORPUS_FORMAT, place)
    _check(stored, schemas.Corpus, place)
    return dict(stored)


def open_evidence(stored: Any, place: str) -> dict[str, Any]:
    """A parsed evidence.json, in today's format."""
    format_of(stored, EVIDENCE_FORMAT, place)
    # Format 2 only adds keys, and every key is optional.
    _check(stored, schemas.Evidence, place)
    return dict(stored)


def _with_defaults(stored: Any, **defaults: object) -> Any:
    """Anything but a dict is left as it is, for the schema to refuse."""
    return {**defaults, **stored} if isinstance(stored, dict) else stored


def _check(stored: Any, schema: type, place: str) -> None:
    try:
        msgspec.convert(stored, schema)
    except msgspec.ValidationError as error:
        raise UsageError(f"{place}: {error}") from None
    except UnicodeEncodeError as error:
        raise UsageError(f"{place}: {error.object!r} is not valid Unicode") from None
