import numpy as np
import pytest
from hypothesis import given

from fuzzir import CaseError, format_case, load_case, parse_case, save_case, strategies
from fuzzir.case import Uniform
from support import case_of

TEXT = '''"""A note."""
format = 1

@R.function
def main(x: R.Tensor((n,), "float32")):
    return R.exp(x)

inputs(x=tensor((2,), "float32", [1, 2]))
'''
IDENTITY = '@R.function\ndef main(x: R.Tensor((n,), "float32")):\n    return x'


@given(strategies.cases() | strategies.broken_cases())
def test_text_round_trips(case):
    assert parse_case(format_case(case)) == case


def test_values_round_trip_bit_for_bit():
    bits = np.uint32([0x80000000, 0x7FC00000, 0xFFC00001, 0x7F800000, 1, 0x3DCCCCCD])
    case = case_of(IDENTITY, bits.view("float32"), note='quotes """ and \\ and\nlines')
    assert parse_case(format_case(case)) == case


def test_a_large_tensor_goes_in_a_file_beside_the_case(tmp_path):
    case = case_of(IDENTITY, np.arange(100_000, dtype="float32"))
    save_case(case, tmp_path / "big.fzr")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["big.0.npy", "big.fzr"]
    assert load_case(tmp_path / "big.fzr") == case


def test_a_recipe_is_splitmix64():
    # The first output for seed 1234567, from the generator's reference implementation.
    assert Uniform((1,), "float64", 0, 1, 1234567).array()[0] == (6457827717110365317 >> 11) / 2**53


@pytest.mark.parametrize(
    "data",
    [
        b"\xef\xbb\xbf" + TEXT.encode(),
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.replace("    ", "\t").encode(),
        TEXT.replace("\n", "  \n\n").encode().rstrip(),
        TEXT.encode("utf-16"),
    ],
    ids=["bom", "crlf", "tabs", "blank lines", "utf-16"],
)
def test_a_file_as_people_save_it(tmp_path, data):
    (tmp_path / "case.fzr").write_bytes(data)
    assert load_case(tmp_path / "case.fzr") == parse_case(TEXT)


VALUES = 'tensor((2,), "float32", [1, 2])'


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("format = 1", "", "1:1: not a case"),
        ("format = 1", "format = 99", "2:10: format 99 is unknown"),
        (
            "format = 1",
            "format = 1\npases = []",
            "3:1: unknown setting 'pases'; did you mean 'passes'",
        ),
        ("format = 1", "format = 1\nimport os", "3:1: expected a setting"),
        ("R.exp", "R.epx", "6:12: unknown operator 'epx'; did you mean 'exp'"),
        ("def main", "def other", "no public function main"),
        ("[1, 2]", "[1, 2, 3]", "8:10: shape (2,) needs 2 values, got 3"),
        ("[1, 2]", "[[1, 2]]", "these rows do not have the shape (2,)"),
        ("[1, 2]", "[1, 1e39]", "too large for float32"),
        ("[1, 2]", "[1, print(2)]", "expected a number"),
        ('"float32", [', '"int32", [', "these inputs do not fit"),
        ("inputs(x=", "inputs(y=", "unexpected argument y"),
        (VALUES, 'uniform((10000000, 10000000), "float32", 0, 1, 0)', "a tensor may have"),
        (VALUES, 'file("../x.npy")', "must be the name of a .npy file beside the case"),
        (VALUES, 'file("pickled.npy")', "cannot read pickled.npy"),
        (VALUES, 'file("missing.npy")', "there is no file missing.npy"),
        ("R.exp(x)", "R.exp(" * 170 + "x" + ")" * 170, "nested deeper"),
        ("A note.", "x" * 2**22, "larger than the limit"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_file_gets_one_line(tmp_path, old, new, message):
    np.save(tmp_path / "pickled.npy", np.array([{}]), allow_pickle=True)
    (path := tmp_path / "case.fzr").write_text(TEXT.replace(old, new))
    with pytest.raises(CaseError) as caught:
        load_case(path)
    assert str(caught.value).startswith(f"{path}:")
    assert message in str(caught.value)
    assert "\n" not in str(caught.value)


def test_no_truncation_gives_anything_but_a_case_error():
    for length in range(len(TEXT) - 1):
        with pytest.raises(CaseError):
            parse_case(TEXT[:length])


@pytest.mark.parametrize("count", [2**13, 2**16])
def test_bfloat16_round_trips_as_text_and_beside_the_case(tmp_path, count):
    values = (np.arange(count, dtype="uint16") * np.uint16(2**16 // count)).view("bfloat16")
    case = case_of(IDENTITY.replace("float32", "bfloat16"), values)
    save_case(case, tmp_path / "case.fzr")
    assert load_case(tmp_path / "case.fzr") == case
