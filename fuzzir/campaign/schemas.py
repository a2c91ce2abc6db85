"""What a campaign's JSON files and database hold in today's formats, for msgspec to check.

A change here is a change of format: see migrate.py.
"""

from typing import Annotated, Literal, TypedDict

from msgspec import Meta

from fuzzir.generate.recipe import FURTHEST_START, MOST_STEPS, MOST_TWEAKS
from fuzzir_oracles.outcome import Kind

# A finding's id, which names its folder.
ID_PATTERN = r"\A[a-z0-9][a-z0-9-]{0,199}\Z"
# Of a rule, or of a kind of step.
LONGEST_NAME = 200

Id = Annotated[str, Meta(pattern=ID_PATTERN)]
Integer = Annotated[int, Meta(gt=-(2**63), lt=2**63 - 1)]
Number = Annotated[float, Meta(ge=-(2.0**64), le=2.0**64)]
PositiveInteger = Annotated[int, Meta(gt=0)]
PositiveNumber = Annotated[float, Meta(gt=0, le=2.0**64)]
Option = str | bool | int | float


class _Entry(TypedDict):
    id: Id
    kind: Kind
    blame: str
    message: str
    operators: list[str]
    count: Integer
    first_cpu_seconds: Number
    seeded: bool
    reduced: bool
    flaky: bool
    status: Literal["new", "regressed", "present", "known"]
    title: str
    needs: str
    aliases: list[Id]
    wont_fix: bool


class _Finding(_Entry, total=False):
    reason: Literal[""]


class _SuspectedFalsePositive(_Entry):
    reason: Annotated[str, Meta(min_length=1)]


class _Earlier(TypedDict):
    id: Id
    kind: Annotated[str, Meta(pattern=rf"\A({'|'.join(Kind)})?\Z")]
    blame: str
    message: str
    was_fixed: bool
    passes: bool


class _Difference(TypedDict):
    field: Annotated[str, Meta(pattern=r"\A\w{1,200}\Z")]
    count: Integer
    message: str
    operators: list[str]


class _HarnessError(TypedDict):
    case: Integer
    traceback: str


class Summary(TypedDict):
    """summary.json, without the keys that are worked out from the others."""

    target: str
    version: str
    seed: int
    faults: list[str]
    options: dict[str, Option]
    strict: bool
    passes: list[str]
    parts: list[str]
    cases: Integer
    tight_share: Number
    wall_seconds: Number
    cpu_seconds: dict[str, Number]
    verdicts: dict[str, Integer]
    findings: list[_Finding]
    doubts: list[_SuspectedFalsePositive]
    fixed: list[_Earlier]
    unchecked: list[_Earlier]
    contract_differences: list[_Difference]
    unsupported_reasons: dict[str, Integer]
    operator_counts: dict[str, Integer]
    operator_dtype_counts: dict[str, dict[str, Integer]]
    rule_counts: dict[str, Integer]
    rule_first_cpu_seconds: dict[str, Number]
    unreachable_rules: dict[str, str]
    not_reached: list[str]
    not_taken: list[Annotated[str, Meta(pattern=r"\A\w+ \w+\Z")]]
    harness_errors: list[_HarnessError]
    elements: Integer
    tight_elements: Integer
    avoided_cases: Integer
    aimed_cases: Integer
    dropped_cases: Integer
    mutant_cases: Integer
    neighbour_cases: Integer
    neighbour_failures: Integer
    untriaged_count: Integer
    harness_error_count: Integer


class _Limits(TypedDict):
    seconds: PositiveNumber
    megabytes: Annotated[int, Meta(gt=0, lt=2**63 - 1)]


class _Settings(TypedDict):
    seed: int
    target: str
    seconds: PositiveNumber | None
    cases: PositiveInteger | None
    max_findings: PositiveInteger | None
    ops: PositiveInteger | None
    faults: list[str]
    options: dict[str, Option]
    limits: _Limits
    strict: bool
    selection: dict[str, list[str]]
    shard: tuple[Integer, PositiveInteger]
    starts: list[str]
    passes: list[str]
    feedback: bool | None
    version: str


class _Cursor(TypedDict):
    next: Integer
    unchecked: list[Integer]
    blanks: Integer


_Bucket = tuple[str, str, str, bool]


class State(TypedDict):
    """The rows of campaign.db that a campaign resumes from, beside its summary."""

    settings: _Settings
    cursor: _Cursor
    untriaged: list[tuple[Integer, Number]]
    unexplored: dict[str, str]
    causes: list[tuple[_Bucket, Id]]
    longest_recognition: Number


_Seed = Annotated[int, Meta(ge=0, le=2**63 - 1)]
# A surrogate could not be written again.
_Name = Annotated[str, Meta(max_length=LONGEST_NAME, pattern=r"\A[^\ud800-\udfff]*\Z")]
_Stream = tuple[
    _Seed,
    Annotated[int, Meta(ge=0, le=FURTHEST_START)],
    Annotated[list[_Seed], Meta(max_length=MOST_TWEAKS)],
]


class Recipe(TypedDict):
    style: _Stream
    language: _Name
    steps: Annotated[list[tuple[_Name, _Stream]], Meta(max_length=MOST_STEPS)]
    settings: _Stream | None


class Corpus(TypedDict):
    """corpus.json."""

    rules: dict[_Name, list[Recipe]]


class _Element(TypedDict):
    element: str
    expected: str
    bound: str
    actual: str
    wrong: bool


class Evidence(TypedDict, total=False):
    """evidence.json."""

    values: list[_Element]
    title: str
    location: str
    # The whole of an error's.
    message: str
    # As the compiler got it.
    program: str
    frames: list[str]
    details: str
    before: str
    after: str
