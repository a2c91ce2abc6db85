from pathlib import Path

from fuzzir import load_case
from fuzzir.generate.draw import SeededDraw
from fuzzir.generate.scope import EVERYTHING, Selection
from fuzzir.triage.neighbours import neighbours
from support import FOUNDING, fuzzir, summary_of

CASE = load_case(FOUNDING / "2-large-close-values-reduced.fzr")


def test_the_other_norms_get_the_values_that_broke_layer_norm():
    found = {c.module.operators()[0]: c for c, _ in neighbours(CASE, EVERYTHING, SeededDraw(0))}
    for name in ("rms_norm", "group_norm", "instance_norm", "variance"):
        assert found[name].inputs[0][0].data == CASE.inputs[0][0].data
        assert (found[name].passes, found[name].options) == (CASE.passes, CASE.options)


def test_neighbours_keep_to_the_chosen_operators():
    scope = Selection(operators=("layer_norm", "softmax")).narrow(EVERYTHING)
    assert [c.module.operators() for c, _ in neighbours(CASE, scope, SeededDraw(0))] == [
        ["softmax"]
    ]


def test_a_campaign_finds_the_sibling_of_a_known_bug_at_once(tmp_path):
    (known := tmp_path / "known").mkdir()
    (known / "add.fzr").write_text(
        """format = 1
target = "planted_targets:WrongAtOneValue"
open_bug = "wrong-value"

@R.function
def main(x: R.Tensor((1,), "float32"), y: R.Tensor((1,), "float32")):
    return R.add(x, y)

inputs(x=tensor((1,), "float32", [1234.5]), y=tensor((1,), "float32", [1.0]))
"""
    )
    flags = "--target", "planted_targets:WrongAtOneValue", "--cases", 1, "--jobs", 1, "--seed", 1
    out = tmp_path / "out"
    result = fuzzir("run", *flags, "--known", known, "--out", out, cwd=Path(__file__).parent.parent)
    summary = summary_of(out)
    statuses = {(*each["operators"], each["status"]) for each in summary["findings"]}
    assert (result.returncode, statuses) == (1, {("add", "known"), ("subtract", "new")})
    assert (summary["cases"], summary["neighbour_failures"]) == (1, 1)
