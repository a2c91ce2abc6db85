"""Reports speak the compiler's language: titles, stacks, whole messages and plain lines."""

import ctypes
import dataclasses
import math
import re
from dataclasses import replace
from types import SimpleNamespace

import pytest

from fuzzir.report.issue import issue_text
from fuzzir.report.order import reading_order
from fuzzir.report.relaxations import in_words
from fuzzir.report.title import titled, way_of_failing
from fuzzir.run.check import Checker
from fuzzir.run.native_stack import GENERATED_CODE, innermost, split_frames
from fuzzir.targets.mini.adapter import MiniTarget
from fuzzir.triage.bucket import Bucket
from fuzzir.triage.conditions import condition_of
from fuzzir.triage.finding import Finding
from fuzzir.triage.pattern import Call, Pattern, Way
from fuzzir.triage.record import fails_as_recorded, with_record
from fuzzir_compiler.backend.jit import Library
from fuzzir_oracles.contract import Contract
from fuzzir_oracles.outcome import Failure, Kind, Mistake
from support import case_of, ramp

CASE = case_of('@R.function\ndef main(x: R.Tensor((4,), "float32")):\n    return R.abs(x)', ramp(4))
CRASHING = "define void @crash() {\n  store volatile i8 0, ptr null\n  ret void\n}"
LONG = "the first line " + "word " * 200 + "\nand the last"


def wrong(expected, actual):
    mistake = Mistake(expected, actual, actual - expected, 1e-7)
    return Failure(Kind.WRONG_VALUE, "", mistakes=(mistake,))


def finding_of(failure, **more):
    bucket = Bucket("", "LegalizeOps", "", False)
    return Finding(bucket, bucket, CASE, CASE, failure, (), {"repro.py": ""}, True, False, **more)


@pytest.mark.parametrize(
    ("failure", "words"),
    [
        (wrong(-0.0, 0.0), "loses the sign of zero"),
        (wrong(-1e-7, 0.0), "loses the sign of zero"),
        (wrong(-1e-6, 0.0), "wrongly gives 0"),
        (Failure(Kind.INTERNAL_ERROR, "", "eager"), "fails on a valid program"),
        (wrong(1.0, math.nan), "gives NaN"),
        (wrong(math.nan, 1.0), "drops a NaN"),
        (wrong(1.0, math.inf), "gives infinity"),
        (wrong(2.0, 2.5), "is off by 25%"),
        (wrong(2.0, -2.0), "gives the wrong sign"),
        (wrong(0.0, 3.0), "gives wrong results"),
        (wrong(-1e-8, 3.0), "gives wrong results"),
        (Failure(Kind.WRONG_TYPE, "", signature="size"), "gives the wrong shape"),
        (Failure(Kind.INTERNAL_ERROR, "", "FuseOps"), "fails to compile a valid program"),
    ],
)
def test_the_way_of_failing(failure, words):
    assert way_of_failing(failure) == words


@pytest.mark.parametrize(
    ("location", "title"),
    [
        ("", "abs gives NaN on an empty axis"),
        ("topi.math.abs (its lowering)", "topi.math.abs gives NaN on an empty axis"),
        ("tirx.Simplify (TIR pass)", "tirx.Simplify gives NaN on an empty axis, with abs"),
    ],
)
def test_a_title_has_the_place_the_way_and_the_condition(location, title):
    finding = finding_of(wrong(1.0, math.nan), location=location, condition="on an empty axis")
    assert titled(finding, MiniTarget()).title == title


def test_a_title_is_no_markup():
    finding = finding_of(wrong(1.0, 2.0), title="<b> _a_ [x](y) @name\n# log_add")
    heading = issue_text(finding).partition("\n")[0]
    assert heading == r"# mini: \<b\> \_a_ \[x\](y) \@name \# log_add"


class Troubled(MiniTarget):
    def run(self, case, progress):
        if case.note == "raise":
            raise ValueError(LONG)
        library = Library(CRASHING, ["crash"], 0, "generic")
        ctypes.CFUNCTYPE(None)(library.address("crash"))()


def test_a_crash_has_native_frames_and_none_of_ours():
    with Checker(Troubled()) as checker:
        failure = checker.run(CASE)
    assert (failure.message, failure.frames) == ("SIGSEGV at run time", (GENERATED_CODE,))
    assert re.findall(r'File "[^"]*?(\w+\.py)', failure.details) == ["test_report_words.py"]
    assert "0x" not in failure.details


def test_frames_lose_their_addresses_and_the_interpreter():
    printed = """last words
[0x7f01]
/lib/libc.so.6(+0x3c050)[0x7f02]
/opt/bin/python3.11(+0x2a0)[0x7f03]
[0x7f04]
/opt/libtvm.so(_ZN3tvm4FuseEi+0x0)[0x7f05]
/opt/ort.cpython-311.so(+0xadf700) [0x7f06]
/opt/libpython3.11.so.1.0(PyObject_Call+0x0)[0x7f07]
/opt/libouter.so(outer+0x0)[0x7f08]
"""
    frames = GENERATED_CODE, "tvm::Fuse(int)", "ort.so+0xadf700"
    assert split_frames(printed) == (frames, "last words")


def test_endless_recursion_has_the_same_frames_wherever_it_stops():
    assert innermost(["leaf", *["b", "a"] * 20]) == innermost(["a", "b"] * 20) == ("a", "b")


def test_an_error_keeps_its_whole_message_and_loses_our_frames():
    with Checker(Troubled()) as checker:
        failure = checker.run(replace(CASE, note="raise"))
    assert LONG in issue_text(finding_of(failure))
    assert "worker.py" not in failure.details


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("1 of 1 elements are wrong; [] is", "its only element is"),
        ("1 of 1 elements are wrong; [0, 0] is", "its only element is"),
        ("1 of 4 elements are wrong; [2] is", "1 of 4 elements is wrong; element [2] is"),
    ],
)
def test_a_record_in_the_older_words_still_matches(old, new):
    case = with_record(CASE, f"output 0: {old} 3.0, expected 1.0")
    for actual, is_same in ("3.0", True), ("90.0", False):
        failure = Failure(Kind.WRONG_VALUE, f"output 0: {new} {actual}, expected 1.0")
        assert fails_as_recorded(case, Kind.WRONG_VALUE, failure) == is_same


def test_every_relaxation_has_words():
    names = [field.name for field in dataclasses.fields(Contract) if field.compare]
    assert [name for name in names if in_words(name) == name] == []


def test_the_worst_is_read_first():
    def key(number, kind, status="new", **pattern):
        fields = {"wont_fix": False, "seeded": False, "flaky": False, "first_cpu_seconds": -number}
        return reading_order(
            SimpleNamespace(kind=kind, status=status, **fields), Pattern(**pattern)
        )

    wrong, large = Kind.WRONG_VALUE, {"large"}
    keys = [
        key(0, wrong, traits=large, least_large=3.0, ways={Way.OTHER}),
        key(1, wrong, traits=large, least_large=1e30, ways={Way.OTHER}),
        key(2, wrong, ways={Way.ROUNDS}),
        key(3, Kind.CRASH),
        key(4, Kind.CRASH, traits={"empty"}),
        key(5, Kind.INTERNAL_ERROR),
        key(6, wrong, "known"),
    ]
    assert keys == sorted(keys)


def test_a_title_does_not_name_the_dtype_of_a_condition():
    calls = frozenset({Call("If", "bool"), Call("Add", "int8")})
    assert condition_of(Pattern(calls, language="onnx")) == "in int8"
