"""The records of the real bugs agree with each other. The plug-in replays their cases."""

import re

from fuzzir import load_case
from fuzzir.triage.record import record_of
from support import ROOT

CASES = sorted((ROOT / "corpora" / "upstream").glob("*.fzr"))
FINDINGS = ROOT / "reports" / "findings"


def test_the_index_the_folders_and_the_corpus_hold_the_same_bugs():
    listed = re.findall(r"\]\(([\w-]+)/issue\.md\)", (FINDINGS / "README.md").read_text())
    folders = [path.name for path in FINDINGS.iterdir() if path.is_dir()]
    assert sorted(listed) == sorted(folders) == sorted(path.stem for path in CASES)
    for path in CASES:
        case, folder = load_case(path), FINDINGS / path.stem
        assert case.open_bug and record_of(case)
        issue = (folder / "issue.md").read_text()
        assert (folder / "repro.py").read_text() in issue
        assert f"](../../../corpora/upstream/{path.name})" in issue


def test_each_case_is_stored_once():
    assert not list(FINDINGS.rglob("*.fzr"))
