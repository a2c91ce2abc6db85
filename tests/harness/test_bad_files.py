"""Damaged and enormous cases get one clear line, before anything large is made."""

import io
import os
import re
import signal

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fuzzir import CaseError, check_case, effort, format_case, load_case, parse_case
from fuzzir_compiler import ir
from fuzzir_compiler.ir.text import tokens
from fuzzir_oracles import Reference
from fuzzir_oracles.errors import TooLargeError
from oversized_cases import OVERSIZED, F, M, T, case, tensor, with_kernel
from support import ROOT, case_of, fuzzir, parse

SAMPLES = [path.read_text() for path in sorted(ROOT.glob("corpora/[fh]*/*.fzr"))]
WORD = re.compile(r'"\w*"|-?[\w.]+')
STRANGERS = ["None", "True", "-1", "0", "1.5", "nan", '""', "b''", "[]", "{}", "()", "n", "2**9"]
STRANGERS += [str(T), str(2**63), "1e999", '"\\n"', '"\\ud800"', "é", "...", "1j", "*x"]


def assert_refused_or_read_back(text):
    try:
        parsed = parse_case(text)
    except CaseError as error:
        assert re.fullmatch(r"<text>:\d+:\d+: .{1,1000}", str(error))
        assert str(error).isprintable()
    else:
        assert parse_case(format_case(parsed)) == parsed


@st.composite
def damaged_cases(draw):
    text, other = draw(st.sampled_from(SAMPLES)), draw(st.sampled_from(SAMPLES))
    words = list(WORD.finditer(text, text.index("format = ")))
    start, end = draw(st.sampled_from(words)).span()
    match draw(st.sampled_from(["truncate", "retype", "retype", "splice", "nest"])):
        case "truncate":
            return text[: draw(st.integers(start, end))]
        case "retype":
            new = draw(st.sampled_from(STRANGERS))
        case "splice":
            new = other[(at := draw(st.integers(0, len(other)))) : at + draw(st.integers(0, 200))]
        case "nest":
            left, right = draw(st.sampled_from(["[]", "()", ("(", ",)"), ("R.abs(", ")"), "- "]))
            depth = draw(st.sampled_from([1, 17, 140, 160, 5000]))
            new = left * depth + text[start:end] + right * depth
    return text[:start] + new + text[end:]


@settings(max_examples=300)
@given(damaged_cases())
def test_a_damaged_case_gets_one_line_or_still_reads_back(text):
    assert_refused_or_read_back(text)


def test_a_case_with_nan_in_an_attribute_or_an_option_equals_itself():
    text = case(
        f"y: {tensor(2)} = R.leaky_relu(x, alpha=-nan)", "return y", before='origin = {"a": nan}\n'
    )
    assert parse_case(format_case(parse_case(text))) == parse_case(text)


def test_inputs_need_parameters_of_distinct_names():
    text = case("return x", x=(2,), y=(2,)).replace("y:", "x:")
    assert outcome(text) == "<text>:3:1: x is defined more than once"


@pytest.mark.parametrize("name", OVERSIZED)
def test_an_oversized_case_is_refused_as_it_is_read(name):
    text, words = OVERSIZED[name]
    with pytest.raises(CaseError, match=rf"^<text>:\d+:\d+: .*{re.escape(words)}"):
        parse_case(text)


@pytest.mark.parametrize("command", ["replay", "reduce", "exec --target reference", "exec"])
def test_no_command_runs_an_oversized_case(tmp_path, command):
    (path := tmp_path / "case.fzr").write_text(OVERSIZED["broadcast"][0])
    result = fuzzir(*command.split(), path)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert f"{path}:3:1: main is too large to run" in result.stderr


def test_a_case_made_in_python_is_checked_too():
    text = f"@R.function\ndef main(x: {tensor(1)}):\n    return R.tile(x, repeats=[{T}])"
    with pytest.raises(CaseError, match="too large to run"):
        check_case(case_of(text, np.float32([1])))


def test_a_case_the_size_of_a_large_model_is_read():
    lines = [f"y{n + 1} = R.matmul(y{n}, w{n % 100})" for n in range(1000)]
    weights = {f"w{n}": (512, 512) for n in range(100)}
    text = case(*lines, "return y1000", y0=(128, 512), largest=(2**26,), **weights)
    assert len(parse_case(text).module.operators()) == 1000


@pytest.mark.parametrize(
    "call",
    [
        "R.add(column, row)",
        "R.matmul(column, row)",
        f"R.tile(row, repeats=[{M}, 1])",
        f"R.pad(row, widths=[{M}, 0, 0, 0])",
        f"R.take(column, R.full(shape=[{M}], value=0, dtype='int32'), axis=1)",
        f"R.concat(({'row, ' * 99}))",
        "R.attention(R.expand_dims(column, axes=[0, 2]), keys, keys)",
    ],
    ids=lambda call: call.partition("(")[0],
)
def test_the_reference_refuses_a_call_whose_declared_type_is_a_lie(call):
    module = parse(f"""
        @R.function
        def main(column: {tensor(M, 1)}, row: {tensor(1, M)}):
            keys = R.expand_dims(column, axes=[0, 2])
            y: {tensor(1)} = {call}
            return y""")
    with pytest.raises(TooLargeError, match="needs the shape"):
        Reference(module)(np.ones((M, 1), "float32"), np.ones((1, M), "float32"))


def test_the_reference_sees_at_once_that_a_loop_is_too_long():
    loop = with_kernel(f"for i in range({M}):", "    b[0] = a[i // 2]")
    # Had it gone on, the index would have left the buffer.
    with pytest.raises(TooLargeError, match="steps in sequence"):
        Reference(parse_case(loop).module)(np.float32([1, 2]))


def test_proofs_that_take_too_long_are_cut_short(monkeypatch):
    monkeypatch.setattr(effort, "SECONDS", 0)
    sums = (" + ".join(f"(n + {k}) // {d}" for d in range(2, 30)) for k in range(40))
    lines = [f"y{k}: {tensor(f'{each} - n % 7')} = x" for k, each in enumerate(sums)]
    with pytest.raises(CaseError, match="to work out"):
        parse_case(case(*lines, "return x", declared={"x": ("n",)}))
    assert signal.getitimer(signal.ITIMER_VIRTUAL) == (0, 0)


def literal(values, dtype, separator=", "):
    typed = f'({len(values)},), "{dtype}"'
    return (
        case("return x")
        .replace(f"(2,), {F}, 0, 1, 0", f"{typed}, [{separator.join(values)}]")
        .replace("uniform", "tensor")
        .replace(tensor(2), f"R.Tensor({typed})")
    )


def outcome(text):
    try:
        return parse_case(text)
    except CaseError as error:
        return str(error)


SPELLINGS = ["-0", "-0.0", "nan", "-nan", "-inf", "True", "1e39", "1e999", "1.", "01", "1_0", "x"]
NUMBERS = st.sampled_from(SPELLINGS) | st.integers(-(2**65), 2**65).map(str) | st.floats().map(str)


@settings(max_examples=150)
@given(
    st.lists(NUMBERS, min_size=1, max_size=3), st.sampled_from(ir.DTYPES), st.sampled_from(" \n")
)
def test_long_runs_of_numbers_read_as_python_reads_them(numbers, dtype, space):
    values = ["1"] * 20 + numbers + ["0"] * 20
    # A space before the comma ends a run.
    in_runs, one_by_one = (literal(values, dtype, each) for each in (f", {space}", f" ,{space}"))
    if space == "\n":
        in_runs, one_by_one = (each.replace("[1", "[\n1") for each in (in_runs, one_by_one))
    assert tokens.without_runs(in_runs)[1] and not tokens.without_runs(one_by_one)[1]
    assert outcome(in_runs) == outcome(one_by_one)


def test_tokens_are_counted_but_not_the_numbers_of_a_tensor(monkeypatch):
    monkeypatch.setattr(tokens, "MAX_TOKENS", 200)
    assert parse_case(literal(["2.5"] * 999, "float32")).arrays()[0][0].tolist() == [2.5] * 999
    assert outcome("a\n" * 999) == "<text>:101:1: the text passes the limit of 200 tokens"


def test_numbers_in_a_string_or_a_comment_stay_text():
    note = f"{list(range(50))} f'"
    assert parse_case(f'"""{note}"""\n# {note}\n' + case("return x")).note == note


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (os.mkfifo, "a pipe that nothing writes to"),
        (os.mkdir, "Is a directory"),
        (lambda path: path.symlink_to("/dev/zero"), "a device"),
        (lambda path: path.symlink_to(path), "symbolic links"),
    ],
    ids=["pipe", "folder", "device", "loop"],
)
def test_something_else_in_the_place_of_a_file(tmp_path, make, words):
    make(tmp_path / "other.fzr")
    with pytest.raises(CaseError, match=words):
        load_case(tmp_path / "other.fzr")
    make(tmp_path / "x.npy")
    with pytest.raises(CaseError, match=r"there is no file x\.npy"):
        load_case(beside(tmp_path))


def beside(folder, dtype="float32", name="x.npy"):
    text = re.sub(r"uniform\(.*0\)", f'file("{name}")', case("return x"))
    (folder / "case.fzr").write_text(text.replace("float32", dtype))
    return folder / "case.fzr"


def npy(shape, descr="<f4", data=b""):
    header = {"descr": descr, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(buffer := io.BytesIO(), header)
    return buffer.getvalue() + data


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"", "cannot read"),
        (npy((2,))[:30], "cannot read"),
        (npy((2,), data=bytes(7)), "cannot read"),
        (npy((M, M)), "cannot read"),
        (npy((0, M, M)), "a tensor may have"),
        (npy((1,) * 9, data=bytes(4)), "a tensor may have"),
        (npy((2,), "<c8", bytes(16)), "holds complex64"),
    ],
    ids=["empty", "half a header", "truncated", "terabytes", "empty terabytes", "rank", "complex"],
)
def test_a_bad_array_beside_a_case(tmp_path, data, words):
    (tmp_path / "x.npy").write_bytes(data)
    with pytest.raises(CaseError, match=rf"case\.fzr:5:10: .*{words}"):
        load_case(beside(tmp_path))


def test_a_name_too_long_for_a_file(tmp_path):
    with pytest.raises(CaseError, match="there is no file") as caught:
        load_case(beside(tmp_path, name="x" * 9999 + ".npy"))
    assert len(str(caught.value)) <= 1000


@pytest.mark.parametrize(
    ("dtype", "descr", "data", "expected"),
    [("bool", "|b1", b"\0\2", b"\0\1"), ("int32", ">i4", b"\0\0\0\1" * 2, b"\1\0\0\0" * 2)],
)
def test_an_array_is_read_by_its_values(tmp_path, dtype, descr, data, expected):
    (tmp_path / "x.npy").write_bytes(npy((2,), descr, data))
    assert load_case(beside(tmp_path, dtype)).inputs[0][0].data == expected
