"""`fuzzir bisect`, on releases that are made up."""

import importlib.metadata
import itertools
import sys
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from fuzzir import load_case, save_case
from fuzzir.cli import fuzzir as command_line
from fuzzir.errors import UsageError
from fuzzir.releases import pip
from fuzzir.releases.answer import Answer
from fuzzir.releases.search import Result, Search
from fuzzir.targets import is_installed
from support import case_of

RESULTS = {"F": Result.FAILS, "P": Result.PASSES, "D": Result.DECLINES, "B": Result.BROKEN}
RELU = case_of(
    """
    @R.function
    def main(x: R.Tensor((2,), "float32")):
        y: R.Tensor((2,), "float32") = R.relu(x)
        return y
    """,
    np.array([-1, 2], "float32"),
    target="onnxruntime",
)
RUNTIME = """
import enum, types
import numpy as np

__version__ = "{version}"
GraphOptimizationLevel = enum.Enum("Level", "ORT_DISABLE_ALL ORT_ENABLE_ALL")
ExecutionMode = enum.Enum("Mode", "ORT_SEQUENTIAL")
SessionOptions = lambda: types.SimpleNamespace(execution_mode=ExecutionMode.ORT_SEQUENTIAL)
set_default_logger_severity = int

class InferenceSession:
    def __init__(self, *_, **__):
        pass

    def get_inputs(self):
        return [types.SimpleNamespace(name="x")]

    def run(self, _, inputs):
        return [np.maximum(inputs["x"], {floor})]
"""
# It adds, and raises on any model that holds that text.
RAISING = """
class InferenceSession:
    def __init__(self, model, *_, **__):
        if b"{}" in model:
            raise RuntimeError("no session")

    def get_inputs(self):
        return [types.SimpleNamespace(name=name) for name in "ab"]

    def run(self, _, inputs):
        return [inputs["a"] + inputs.get("b", inputs["a"])]
"""
NUMPY_HOME = str(Path(np.__file__).parent.parent)


def runtime(version):
    return RUNTIME.format(version=version, floor=1 if version == "1.2" else 0)


def searched(letters, failing):
    search = Search(list(map(str, range(len(letters)))), lambda n: RESULTS[letters[int(n)]])
    return Answer(search.older_edge(str(failing)), search.newer_edge(str(failing))), search.results


@pytest.mark.parametrize(
    ("letters", "failing", "first_bad", "first_fixed"),
    [
        ("PPFFFPP", 3, "2", "5"),
        ("FFF", 1, "0 or earlier", ""),
        ("DDDFFF", 5, "3 or earlier", ""),
        ("DDPPFF", 5, "4", ""),
        ("PBDFBP", 3, "1 to 3", "4 to 5"),
        ("BPFFB", 2, "2", ""),
        ("PFDDDF", 5, "1", ""),
    ],
)
def test_edges(letters, failing, first_bad, first_fixed):
    answer, _ = searched(letters, failing)
    assert (answer.first_bad, answer.first_fixed) == (first_bad, first_fixed)


@pytest.mark.parametrize("older", "PD")
def test_it_tries_few_releases(older):
    _, results = searched(older * 40 + "F" * 24, 63)
    assert len(results) <= 8


def test_an_edge_is_never_claimed_without_both_sides():
    for letters in ("F" + "".join(each) for each in itertools.product(RESULTS, repeat=5)):
        failing, passing, skipped = searched(letters, 0)[0].newer
        assert letters[int(failing)] == "F"
        if passing:
            assert letters[int(passing)] == "P"
            assert all(letters[int(each)] in "DB" for each in skipped)


def bisect(*arguments):
    return command_line.main(["bisect", *map(str, arguments)], standalone_mode=False)


@pytest.fixture
def finding(tmp_path, monkeypatch):
    pytest.importorskip("onnx")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (folder := tmp_path / "finding").mkdir()
    save_case(replace(RELU, origin=(("version", "onnxruntime 1.2"),)), case := folder / "case.fzr")
    case.write_text(case.read_text() + "# A remark.\n")
    (folder / "issue.md").write_text("# Title\n\nWords.\n")
    return folder


def test_a_finding_gets_its_releases(finding, monkeypatch, capsys):
    def install(requirements, folder):
        if (version := requirements[0].partition("==")[2]) == "1.1":
            raise pip.PipError("no wheel")
        (folder / "onnxruntime.py").write_text(runtime(version))
        (folder / "numpy.pth").write_text(NUMPY_HOME)

    monkeypatch.setattr(pip, "list_versions", lambda _: ["1.0", "1.1", "1.2", "1.3"])
    monkeypatch.setattr(pip, "install", install)
    assert bisect(finding) == 0
    assert "1.1: skipped, since it does not install: no wheel" in capsys.readouterr().out
    assert bisect(finding, "--from", "1.2", "--to", "1.2") == 0
    assert "installing" not in capsys.readouterr().out
    origin = dict(load_case(finding / "case.fzr").origin)
    assert (origin["first_bad"], origin["first_fixed"]) == ("1.1 to 1.2", "1.3")
    assert "# A remark." in (finding / "case.fzr").read_text()
    assert (finding / "issue.md").read_text() == (
        "# Title\n\nReleases: first bad 1.1 to 1.2, first fixed 1.3.\n\nWords.\n"
    )


@pytest.mark.parametrize(
    ("broken", "line", "first_bad"),
    [
        ("", "1.1: skipped, since even a sum fails: ", "1.2 or earlier"),
        ("Relu", "1.1: fails: ", "1.1 or earlier"),
    ],
)
def test_a_release_that_fails_every_case_is_not_the_first_bad(
    finding, monkeypatch, capsys, broken, line, first_bad
):
    def install(requirements, folder):
        version = requirements[0].partition("==")[2]
        operator = broken if version == "1.1" else "Relu"
        (folder / "onnxruntime.py").write_text(runtime(version) + RAISING.format(operator))
        (folder / "numpy.pth").write_text(NUMPY_HOME)

    monkeypatch.setattr(pip, "list_versions", lambda _: ["1.1", "1.2"])
    monkeypatch.setattr(pip, "install", install)
    assert bisect(finding) == 0
    assert line in capsys.readouterr().out
    assert dict(load_case(finding / "case.fzr").origin)["first_bad"] == first_bad


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--target", "inductor"], "gigabytes"),
        (["--target", "mini"], "no other releases"),
        (["--target", "my.module:Target"], "pass --python"),
        (["--python", sys.executable, "--bad", "1.2"], "cannot go with --python"),
        (["--from", "1.20"], "no release 1.20 among 1.2"),
    ],
)
def test_refusals_install_nothing(finding, monkeypatch, flags, words):
    monkeypatch.setattr(pip, "list_versions", lambda _: ["1.2"])
    monkeypatch.delattr(pip, "install")
    with pytest.raises(UsageError, match=words):
        bisect(finding, *flags)


def test_the_release_that_is_installed_is_not_fetched_again(finding, monkeypatch, capsys):
    pytest.importorskip("onnxruntime")
    version = importlib.metadata.version("onnxruntime")
    monkeypatch.setattr(pip, "list_versions", lambda _: [version])
    monkeypatch.delattr(pip, "install")
    with pytest.raises(UsageError, match="fails on none"):
        bisect(finding)
    assert f"{version}: passes" in capsys.readouterr().out


def write_wheel(folder, name, version, files):
    info = f"{name}-{version}.dist-info"
    files = {
        **files,
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/RECORD": "",
    }
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        for path, text in files.items():
            wheel.writestr(path, text)


@pytest.mark.slow
def test_with_pip_and_local_wheels(finding, tmp_path, monkeypatch, capsys):
    if not is_installed("pip"):
        pytest.skip("pip is not installed")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    write_wheel(tmp_path, "numpy", "2.0", {"numpy.pth": NUMPY_HOME})
    write_wheel(tmp_path, "onnxruntime", "1.1", {"onnxruntime.py": "raise ImportError('too old')"})
    for version in ("1.2", "1.10"):
        write_wheel(tmp_path, "onnxruntime", version, {"onnxruntime.py": runtime(version)})
    assert bisect(finding) == 0
    output = capsys.readouterr().out
    assert "1.1: skipped, since it does not load: ImportError: too old" in output
    assert "first fixed: 1.10 (1.2 fails)" in output
