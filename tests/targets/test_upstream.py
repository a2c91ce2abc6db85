"""The real bugs on record are still there, and their records agree with each other."""

import re
from dataclasses import replace

import pytest

from fuzzir import load_case
from fuzzir.targets import TARGETS, install_command
from support import ROOT, fuzzir

CASES = sorted((ROOT / "corpora" / "upstream").glob("*.fzr"))
FINDINGS = ROOT / "reports" / "findings"
INSTALLED = [name for name in TARGETS if name != "mini" and not install_command(name)]


@pytest.mark.parametrize("target", INSTALLED)
def test_each_open_bug_fails_as_recorded(target):
    paths = [path for path in CASES if load_case(path).target == target]
    lines = fuzzir("replay", *paths).stdout.splitlines()[: len(paths)]
    assert [line for line in lines if not line.startswith("OPEN")] == []
    assert len(lines) == len(paths) > 0


def test_the_index_the_folders_and_the_corpus_hold_the_same_bugs():
    listed = re.findall(r"\]\(([\w-]+)/issue\.md\)", (FINDINGS / "README.md").read_text())
    folders = [path.name for path in FINDINGS.iterdir() if path.is_dir()]
    assert sorted(listed) == sorted(folders) == sorted(path.stem for path in CASES)
    for path in CASES:
        folder = FINDINGS / path.stem
        recorded = replace(load_case(path), note="", open_bug="")
        assert recorded == replace(load_case(folder / "case.fzr"), note="")
        assert (folder / "repro.py").read_text() in (folder / "issue.md").read_text()
