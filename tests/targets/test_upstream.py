"""The records of the real bugs agree with each other. The plug-in replays their cases."""

import re
from dataclasses import replace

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
        folder = FINDINGS / path.stem
        assert load_case(path).open_bug
        assert record_of(load_case(path))
        recorded = replace(load_case(path), note="", open_bug="", origin=())
        assert recorded == replace(load_case(folder / "case.fzr"), note="", origin=())
        assert (folder / "repro.py").read_text() in (folder / "issue.md").read_text()
