"""What the state in a campaign's database must look like before a campaign resumes from it."""

from typing import Any

from fuzzir.campaign.json_shapes import NUMBER, Row, check_shape
from fuzzir.campaign.summary import ID, OPTION, checked_summary
from fuzzir.errors import UsageError

_COUNT_OR_NONE = int, type(None)
_BUCKET = Row(str, str, str, bool)
_PATTERN = Row([Row(str, str)], [str], [Row(str, OPTION)], [str])
_SHAPE = {
    "settings": {
        "seed": int,
        "target": str,
        "seconds": (*NUMBER, type(None)),
        **dict.fromkeys(("cases", "max_findings", "ops"), _COUNT_OR_NONE),
        "faults": [str],
        "options": {str: OPTION},
        "limits": {"seconds": NUMBER, "megabytes": int},
        "strict": bool,
        "selection": {str: [str]},
        "shard": Row(int, int),
        "version": str,
    },
    "cursor": {"next": int, "unchecked": [int]},
    "untriaged": [Row(int, NUMBER)],
    "unexplored": {str: str},
    "causes": [Row(_BUCKET, ID)],
    "sightings": [Row(_BUCKET, [str], _PATTERN, bool)],
}
# What an earlier release did not save.
_ADDED: dict[str, Any] = {"untriaged": [], "unexplored": {}}


def checked_state(state: dict[str, Any], place: str) -> dict[str, Any]:
    check_shape({**_ADDED, **state}, _SHAPE, f"{place}: ")
    summary = checked_summary(state.get("summary"), f"{place}: summary")
    settings = state["settings"]
    check_shape(settings.get("starts", []), [str], f"{place}: settings.starts")
    amounts = [settings[key] for key in ("seconds", "cases", "max_findings", "ops")]
    amounts += [
        *(settings["limits"][key] for key in ("seconds", "megabytes")),
        settings["shard"][1],
    ]
    if any(amount is not None and amount <= 0 for amount in amounts):
        raise UsageError(f"{place}: its settings are damaged")
    listed = {each["id"] for each in summary["findings"] + summary["doubts"]}
    if not listed.issuperset(name for _, name in state["causes"]):
        raise UsageError(f"{place}: causes names a finding that its summary lacks")
    return {**state, "summary": summary}
