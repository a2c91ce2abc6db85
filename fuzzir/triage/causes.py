"""The evidence on which two reduced cases have one cause. It needs no run."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

from fuzzir.case import Case
from fuzzir.releases.answer import FIRST_FIXED
from fuzzir.targets.target import COMMON_TO_OPERATORS
from fuzzir.triage.bucket import error_of, is_same_kind, is_stated, signature_of, stack_of
from fuzzir.triage.laws import Law, laws_linking
from fuzzir.triage.pattern import (
    BUILT_ON,
    CLOSE_TOGETHER,
    CONSTANT,
    EMPTY,
    KERNEL,
    LARGE,
    STRUCTURAL,
    SYMBOLIC,
    TELLING,
    Pattern,
    Way,
)
from fuzzir.triage.survey import sites_in
from fuzzir.triage.ways import fails_alike
from fuzzir_compiler import ir
from fuzzir_oracles.judge import Verdict
from fuzzir_oracles.outcome import Failure, Kind

_FURTHER, _ERROR_SPREAD = 2, 100
_WRITE = "a write"
_NON_FINITE = frozenset({"nan", "infinite"})
_ELEMENTWISE = frozenset(name for name, x in ir.OPERATORS.items() if x.family == "elementwise")


@dataclass(frozen=True)
class KnownBug:
    """One reduced case of a finding, and how it fails. A finding may have several."""

    id: str
    case: Case
    verdict: Verdict
    blame: str
    seeded: bool = False
    flaky: bool = False
    # False for a flaky one that has not failed yet in this campaign.
    is_confirmed: bool = True
    pattern: Pattern | None = None
    # Where in the blamed stage it is, as the compiler shows it.
    location: str = ""
    # Whether it is from `--known`. It then fails no campaign, so more evidence is asked for.
    is_accepted: bool = True
    # Whether the `--baseline` has it too.
    is_present: bool = False

    @property
    def failure(self) -> Failure:
        assert self.verdict.failure
        return self.verdict.failure

    @property
    def place(self) -> str:
        """The compiler's name for its location, without the remarks."""
        return self.location.partition(" (")[0]

    @property
    def is_in_pass(self) -> bool:
        """Whether the place is the blamed pass itself, and not one operator's code within it."""
        return self.place == self.blame.rpartition("/")[2]


def has_same_cause(earlier: KnownBug, later: KnownBug) -> bool:
    if not earlier.pattern or not later.pattern or earlier.flaky or later.flaky:
        return False
    if (earlier.seeded, earlier.verdict.defect) != (later.seeded, later.verdict.defect):
        return False
    pair = _Pair(earlier, later, earlier.pattern, later.pattern)
    if pair.were_fixed_apart():
        return False
    if pair.is_one_case() or pair.is_one_habit():
        return True
    if not is_same_kind(earlier.failure.kind, later.failure.kind):
        return False
    if is_stated(earlier.failure) and is_stated(later.failure):
        return pair.is_one_error()
    if stack_of(earlier.failure) and stack_of(later.failure):
        return pair.is_one_crash()
    if signature_of(earlier.failure) != signature_of(later.failure):
        return False
    if earlier.case.original or later.case.original:
        return pair.is_one_bug_of_originals()
    if pair.is_one_rewrite() or pair.is_one_wrong_shape() or pair.is_one_program():
        return True
    patterns = earlier.pattern, later.pattern
    are_kernels = all(each.operators == {KERNEL} for each in patterns)
    return (are_kernels or all(each.is_complete for each in patterns)) and pair.is_one_silent_bug()


def differ(a: KnownBug, b: KnownBug) -> bool:
    """Whether they are shown to be two bugs. Two that are not known to be one may not be."""
    if not a.pattern or not b.pattern or has_same_cause(replace(a, is_accepted=False), b):
        return False
    is_elsewhere = bool(a.place and b.place) and a.place != b.place
    is_wrong_otherwise = a.pattern.ways & TELLING != b.pattern.ways & TELLING
    return is_elsewhere or is_wrong_otherwise or (a.pattern.is_complete and b.pattern.is_complete)


@dataclass(frozen=True)
class _Pair:
    """Two bugs, the earlier first, and their patterns."""

    a: KnownBug
    b: KnownBug
    first: Pattern
    second: Pattern

    def were_fixed_apart(self) -> bool:
        """Where `bisect` has named one release for each."""
        releases = [each.case.recorded(FIRST_FIXED) for each in (self.a, self.b)]
        return all(each and " " not in each for each in releases) and len(set(releases)) == 2

    def is_one_case(self) -> bool:
        ours, theirs = (
            replace(each.case, note="", origin=(), open_bug="") for each in (self.a, self.b)
        )
        is_same_failure = signature_of(self.a.failure) == signature_of(self.b.failure)
        return (
            ours == theirs and is_same_failure and self.a.failure.message == self.b.failure.message
        )

    def is_one_habit(self) -> bool:
        """The target has put both down to one mistake, which it makes whatever the operator."""
        return self.a.location == self.b.location and self.a.location.endswith(COMMON_TO_OPERATORS)

    def is_one_error(self) -> bool:
        a, b = self.a.failure, self.b.failure
        if (
            self.a.location
            and self.a.location == self.b.location
            and signature_of(a) == signature_of(b)
        ):
            return True
        if error_of(a) == error_of(b) and (a.message == b.message or self._shares_operator()):
            return True
        if not self.a.location or not self.b.location:
            return False
        # Code that forgets the empty tensor may trip over any of its own checks. Where both need a
        # symbolic size too, that may be what matters.
        is_on_empty = self.first.traits & self.second.traits & {EMPTY, SYMBOLIC} == {EMPTY}
        is_same_code = self.a.blame == self.b.blame and self._shares_operator()
        return (is_on_empty and is_same_code) or self._has_one_producer()

    def is_one_rewrite(self) -> bool:
        """One pass, set off by one operator. Its neighbours decide only how the mistake shows."""
        first, second = self.first, self.second
        if not (self.a.is_in_pass and self.b.is_in_pass and self._is_same_place()):
            return False
        shared = (ir.OPERATORS.get(name) for name in first.operators & second.operators)
        is_set_off = any(each and each.family != "elementwise" for each in shared)
        needs = (
            {*each.value_classes, *each.traits & {EMPTY, SYMBOLIC}} for each in (first, second)
        )
        return is_set_off and next(needs) == next(needs) and not self._is_told_apart()

    def is_one_wrong_shape(self) -> bool:
        """One operator gets a wrong shape, whichever of a family's operators it is beside.

        It is the very same shape, or one pass makes it.
        """
        a, b, patterns = self.a.failure, self.b.failure, (self.first, self.second)
        if a.kind != Kind.WRONG_TYPE or self.a.blame != self.b.blame:
            return False
        ours, theirs = (each.operators for each in patterns)
        needs = ((each.options, each.passes, each.traits - {CONSTANT}) for each in patterns)
        if len(ours) != len(theirs) or next(needs) != next(needs):
            return False
        if len(ours) == 2 and a.message == b.message and ours ^ theirs <= _ELEMENTWISE:
            return bool((ours & theirs) - _ELEMENTWISE)
        # A pattern leaves out a call for which any other would do.
        are_pairs = all(len(each.case.operators()) == 2 for each in (self.a, self.b))
        families = {each.family if (each := ir.OPERATORS.get(x)) else x for x in ours ^ theirs}
        return (
            are_pairs and self._is_same_place() and len(ours - theirs) <= 1 and len(families) <= 1
        )

    def is_one_program(self) -> bool:
        """Several calls go wrong together, whichever elementwise operator stands in one place.

        A known bug takes none that way: another operator's fusion may have broken since.
        """
        ours, theirs = (list(sites_in(each.case.module)) for each in (self.a, self.b))
        if self.a.is_accepted or len(ours) != len(theirs) or len(ours) < 2:
            return False
        swapped = [
            {x.call.operator, y.call.operator}
            for x, y in zip(ours, theirs, strict=True)
            if x.call != y.call
        ]
        needs = (
            (each.traits, each.options, each.passes, bug.case.module.main.params)
            for bug, each in ((self.a, self.first), (self.b, self.second))
        )
        # A stage that could not be told from another is named as "this or that".
        stages = (set(each.blame.split(" or ")) for each in (self.a, self.b))
        return (
            len(swapped) == 1
            and swapped[0] <= _ELEMENTWISE
            and next(needs) == next(needs)
            and not next(stages).isdisjoint(next(stages))
            and not self._is_told_apart()
        )

    def _is_told_apart(self) -> bool:
        """A NaN that is dropped in one, and a number that is wrong in the other."""
        return self.first.is_told_by_its_way != self.second.is_told_by_its_way

    def is_one_crash(self) -> bool:
        """One function may be reached in several ways, and a template has one for each dtype."""
        ours, theirs = stack_of(self.a.failure), stack_of(self.b.failure)
        is_on_empty = EMPTY in self.first.traits & self.second.traits
        is_same_code = ours[0] == theirs[0] or (is_on_empty and self._is_same_place())
        return ours == theirs or (is_same_code and self._shares_operator())

    def is_one_silent_bug(self) -> bool:
        first, second, is_same_blame = self.first, self.second, self.a.blame == self.b.blame
        if first.is_in_16_bits or second.is_in_16_bits:
            return is_same_blame and first.ways == second.ways and self._shares_operator()
        if first.ways == second.ways == {Way.UNWRITTEN} and EMPTY in first.traits & second.traits:
            # No operator's own formula runs where there is nothing to work on.
            return is_same_blame or self._is_one_kernel()
        if self.a.is_accepted and self._was_spared():
            return False
        if self._shares_operator() and is_same_blame and self._has_one_symptom():
            return True
        if not self._need_the_same() or not self._are_wrong_alike():
            return False
        if self._is_one_kernel():
            return first.reaches_kernels and self._shares_operator()
        is_same_place = self._is_same_place()
        if KERNEL in first.operators and not first.is_told_by_its_way:
            is_alike = first.attributes == second.attributes or first.attributes & second.attributes
            return bool(is_alike) and (is_same_place or first.only_moves & second.only_moves)
        # One pass may hold many bugs, so its name alone is not enough.
        is_same_code = is_same_place and bool(first.traits or first.reaches_kernels)
        is_heir = self._inherits() and not self.a.is_accepted
        return is_same_blame and (is_same_code or is_heir or self._shares_operator())

    def is_one_bug_of_originals(self) -> bool:
        """Reduction has tried plainer dtypes and fewer attributes, so those left matter."""
        first, second = self.first, self.second
        if (first.language, self.a.blame) != (second.language, self.b.blame):
            return False
        ours, theirs = (essential_operators(each.operators) for each in (first, second))
        kinds = ({call.general[1] for call in each.calls} for each in (first, second))
        classes = first.value_classes, second.value_classes
        # Shapes are worked out in one way for all dtypes.
        is_of_shape = self.a.failure.kind == Kind.WRONG_TYPE and self.a.failure.signature != "dtype"
        if (
            self._is_told_apart()
            or (next(kinds).isdisjoint(next(kinds)) and not is_of_shape)
            or (EMPTY in first.traits) != (EMPTY in second.traits)
            or (any(classes) and classes[0].isdisjoint(classes[1]))
            or (first.is_told_by_its_way and first.ways.isdisjoint(second.ways))
        ):
            return False
        if self.a.is_accepted:
            has_dtypes = is_of_shape or first.dtypes == second.dtypes
            has_needs = first.attributes <= second.attributes and has_dtypes
            return ours == theirs and has_needs and self._are_as_far_off()
        is_same_code = ours == theirs or (self._is_same_place() and not ours.isdisjoint(theirs))
        return is_same_code and (
            first.attributes <= second.attributes or second.attributes <= first.attributes
        )

    def _are_as_far_off(self) -> bool:
        """Special values or one law tell a bug. Without those, the errors must be of one size."""
        a, b = self.a.failure, self.b.failure
        if not a.mistakes or self.first.is_complete:
            return fails_alike(self.first, self.a.verdict, self.b.verdict)
        errors = min(a.error, 1), min(b.error, 1)
        is_near = max(errors) <= _ERROR_SPREAD * min(errors)
        return is_near or bool(laws_linking(a.mistakes[0], b.mistakes))

    def _is_same_place(self) -> bool:
        return bool(self.a.place) and self.a.place == self.b.place

    def _was_spared(self) -> bool:
        """Whether the later one fails where the earlier one was seen to pass."""
        first, second = self.first, self.second
        size, dtypes = abs(second.least_large), {call.dtype for call in second.calls}
        if first.calls == second.calls:
            return 0 < size <= first.spared_size
        # A wider dtype may only put a bug further out.
        is_further_out = size > _FURTHER * abs(first.least_large) > 0
        return (
            first.operators == second.operators
            and dtypes <= first.spared_dtypes
            and not is_further_out
        )

    def _shares_operator(self) -> bool:
        """One that passed when an accepted bug was found has broken since, for another reason."""
        ours, theirs = _operators_of(self.first), _operators_of(self.second)
        if len(ours) != 1 or len(theirs) != 1:
            return ours == theirs
        ours |= self.first.siblings
        if self.a.is_accepted:
            return not theirs.isdisjoint(ours)
        return not _of_any_rank(theirs | self.second.siblings).isdisjoint(_of_any_rank(ours))

    def _inherits(self) -> bool:
        if not self.first.reaches_kernels or len(self.first.calls) + len(self.second.calls) > 2:
            return False
        ours, theirs = (each.operators | each.siblings for each in (self.first, self.second))
        pairs = (ours, self.second.operators), (theirs, self.first.operators)
        return any(BUILT_ON.get(base, set()) & users for bases, users in pairs for base in bases)

    def _has_one_producer(self) -> bool:
        """A call with the same attributes, whose result trips whichever operator reads it."""
        if self.a.case.original or self.b.case.original:
            return False
        if min(len(set(each.case.operators())) for each in (self.a, self.b)) < 2:
            return False
        calls = (
            next((each.value for each in bug.case.module.main.body), None)
            for bug in (self.a, self.b)
        )
        match list(calls):
            case [ir.OpCall() as ours, ir.OpCall() as theirs] if ours.op == theirs.op:
                shared = self.first.attributes & self.second.attributes
                # One with no operands can only have made the empty tensor itself.
                makes_empty = not ours.args and EMPTY in self.first.traits & self.second.traits
                named = dict(ours.attrs).keys() & dict(theirs.attrs).keys()
                return makes_empty or not shared.isdisjoint(named)
        return False

    def _has_one_symptom(self) -> bool:
        """Both lose digits, or both give one odd value whatever they are given."""
        patterns = self.first, self.second
        if all(each.ways == {Way.ROUNDS} or CLOSE_TOGETHER in each.traits for each in patterns):
            return len(self.first.calls) == 1
        values = [each.actual for bug in (self.a, self.b) for each in bug.failure.mistakes]
        constant = [each for each in patterns if Law.VALUE in each.laws]
        if len(set(values)) != 1 or not constant:
            return False
        if any(each.ways == {Way.DROPS_INFINITY} for each in patterns):
            return LARGE in constant[0].traits
        return len(constant) == 2 and values[0] not in (0, 1)

    def _is_one_kernel(self) -> bool:
        """Whether one is about a kernel and the other about an operator. Their blame differs."""
        return (KERNEL in self.first.operators) != (KERNEL in self.second.operators)

    def _need_the_same(self) -> bool:
        first, second = self.first, self.second
        exact = {*STRUCTURAL, *_NON_FINITE}
        if self._is_one_kernel() or self._inherits():
            exact.remove(CONSTANT)  # A literal or an attribute may stand for it.
        if is_spread := self._both_spread_non_finite():
            exact -= _NON_FINITE
        if first.traits & exact != second.traits & exact or first.passes != second.passes:
            return False
        kinds = ({ir.is_float(dtype) for dtype in each.dtypes} for each in (first, second))
        is_of_numbers = first.reaches_kernels and KERNEL not in first.operators & second.operators
        if next(kinds).isdisjoint(next(kinds)) and is_of_numbers:
            return False
        if is_spread:
            return True
        ours, theirs = first.value_classes, second.value_classes
        if not ours and not theirs:
            is_told = first.reaches_kernels or KERNEL in first.operators
            return is_told or first.attributes == second.attributes
        if ours and theirs and ours | theirs == {LARGE, CLOSE_TOGETHER}:
            return True  # Large values that are close together may be learnt as either.
        is_integer = not any(map(ir.is_float, first.dtypes))
        is_same_side = is_integer or first.least_large * second.least_large >= 0
        is_two_sided = first.either_sign or (second.either_sign and not self.a.is_accepted)
        return (is_same_side or is_two_sided) and not ours.isdisjoint(theirs)

    def _both_spread_non_finite(self) -> bool:
        """A NaN or an infinity spoils results that do not read it. Either does that alike."""
        return not self.a.is_accepted and all(
            Way.GIVES_NON_FINITE in each.ways
            and each.value_classes
            and each.value_classes <= _NON_FINITE
            and each.operators.isdisjoint(_ELEMENTWISE)
            for each in (self.first, self.second)
        )

    def _are_wrong_alike(self) -> bool:
        first, second, a, b = self.first, self.second, self.a.verdict, self.b.verdict
        if first.is_told_by_its_way and second.is_told_by_its_way:
            return not first.ways.isdisjoint(second.ways)
        return fails_alike(first, a, b) and fails_alike(second, b, a)


def essential_operators(names: Iterable[str]) -> frozenset[str]:
    """For an original. Beside other calls, an in-place one mostly counts only as a write."""
    names = set(names)
    stand_in = _WRITE if len(names) > 1 else ""
    return frozenset((stand_in or x[:-1]) if x.endswith("_") else x for x in names)


def _of_any_rank(names: Iterable[str]) -> set[str]:
    """conv1d and conv2d are one operator to a compiler."""
    return {re.sub(r"[123]d$", "", name) for name in names}


def _operators_of(pattern: Pattern) -> frozenset[str]:
    """A kernel's are its scalar operations."""
    return pattern.attributes if pattern.operators == {KERNEL} else pattern.operators
