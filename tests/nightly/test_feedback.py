"""What fired, the corpus that comes of it, and campaigns that are aimed at a pass."""

import json
from collections import Counter
from pathlib import Path
from unittest.mock import Mock

import pytest

from fuzzir.campaign.allotment import Allotment
from fuzzir.campaign.feedback import Feedback, merged, read_corpus
from fuzzir.campaign.jobs import Fuzz, Parents, Report
from fuzzir.campaign.search import Search
from fuzzir.campaign.settings import Settings
from fuzzir.campaign.statistics import Statistics
from fuzzir.campaign.store import Store
from fuzzir.campaign.summary import read_summary, why_unchecked
from fuzzir.generate.capabilities import Selection
from fuzzir.generate.draw import SeededDraw
from fuzzir.generate.recipe import Recipe, Step, Stream
from fuzzir.report.markdown import job_summary
from fuzzir.targets import install_command
from fuzzir.targets.mini.adapter import MiniTarget
from fuzzir_oracles.judge import Status, Verdict
from fuzzir_oracles.outcome import Failure, Kind
from support import ROOT, fuzzir, summary_of

TARGET = "rare_rules:Rewriting"


def run(out, *flags, target=TARGET, seed=1):
    flags = "--target", target, "--seed", seed, "--jobs", 1, "--out", out, *flags
    return fuzzir("run", *flags, cwd=ROOT / "tests")


def recipe(seed, steps=1):
    return Recipe(Stream(seed), "module", (Step("operator", Stream(seed)),) * steps)


@pytest.fixture(scope="module")
def night(tmp_path_factory):
    out = tmp_path_factory.mktemp("feedback") / "night"
    result = run(out, "--pass", "exp-of-sum", "--cases", 30)
    assert result.returncode == 0, result.stdout + result.stderr
    return out


def test_only_a_new_rule_or_a_new_pair_joins_the_corpus():
    feedback = Feedback({})
    for seed, fired in enumerate(["a", "a", "b", "ab", "ba"]):
        feedback.add(recipe(seed), fired, ["add"])
    assert feedback.corpus == {"a": [recipe(0), recipe(3)], "b": [recipe(2), recipe(3)]}


def test_the_corpus_is_bounded_and_keeps_its_shortest_recipe():
    feedback = Feedback({})
    for seed in range(50):
        feedback.add(recipe(seed, steps=3 if seed else 1), ["a", f"other{seed}"], [])
    assert [each.style.seed for each in feedback.corpus["a"]] == [0, *range(43, 50)]


def test_a_rare_rule_gets_most_mutants():
    feedback = Feedback({"common": 1000, "scarce": 11, "rare": 1})
    feedback.add(recipe(0), ["common", "scarce", "rare"], [])
    draw = SeededDraw(0)
    rules = Counter(each.rule for _ in range(20) for each in feedback.parents(draw, 1))
    assert rules["rare"] > rules["scarce"] > rules["common"] == 0


def test_mutants_end_once_every_rule_is_common_or_has_had_its_tries():
    feedback, draw = Feedback({"lucky": 1}), SeededDraw(0)
    feedback.add(recipe(0), ["lucky"], [])
    assert sum(len(feedback.parents(draw, 1)) for _ in range(200)) == 48
    assert feedback.parents(draw, 1, cases=10_000)


def test_scouts_look_for_what_has_not_fired_where_the_backend_is_costly(tmp_path, monkeypatch):
    monkeypatch.setattr(MiniTarget, "has_costly_backend", True)
    settings = Settings(tmp_path, 1, feedback=True, rules={"idle": "", "gpu": "no GPU"})
    with Store(tmp_path, resume=False) as store:
        allotment = Allotment(Statistics(settings, store))
        aims = []
        for _ in range(4):
            aims.append((job := allotment.next_job(0)).aim)
            allotment.charge(job, Report(cpu_seconds={"target": 1.0}))
    assert aims == [("idle",), (), ("idle",), ()]


def test_each_merged_corpus_keeps_its_part():
    corpora = ({"a": [recipe(first + n) for n in range(8)]} for first in (0, 100))
    assert sorted(each.style.seed for each in merged(corpora)["a"]) == [
        4,
        5,
        6,
        7,
        104,
        105,
        106,
        107,
    ]


def test_most_cases_fire_the_pass_that_is_aimed_at(night, tmp_path):
    summary = summary_of(night)
    assert summary["aimed_cases"] >= 25 and summary["mutant_cases"] and summary["dropped_cases"]
    run(tmp_path, "--cases", 30)
    plain = summary_of(tmp_path)
    assert plain["rule_counts"]["exp-of-sum"] < 8 and not plain["mutant_cases"]


def test_the_report_says_what_fired_and_what_never_did(night):
    page = (night / "report.html").read_text()
    never, fired = page.split("Never fired")[1].split("Fired, the rarest first")
    assert "<li>never</li>" in never
    assert f"<li>exp-of-sum<b>{summary_of(night)['rule_counts']['exp-of-sum']}</b>" in fired
    assert "<title>exp-of-sum</title>" in page


def test_the_corpus_seeds_the_next_night_and_merges(night, tmp_path):
    run(tmp_path / "next", "--pass", "exp-of-sum", "--cases", 1, "--known", night, seed=2)
    assert summary_of(tmp_path / "next")["mutant_cases"] == 1
    assert fuzzir("merge", night, tmp_path / "next", "--out", tmp_path / "both").returncode == 0
    assert read_corpus(night)["exp-of-sum"][-1] in read_corpus(tmp_path / "both")["exp-of-sum"]


@pytest.mark.slow
def test_a_resumed_campaign_keeps_its_aim_and_its_corpus(tmp_path):
    run(tmp_path, "--pass", "exp-of-sum", "--cases", 3)
    before = summary_of(tmp_path)
    assert run(tmp_path, "--resume", "--cases", 4).returncode == 0
    assert summary_of(tmp_path)["mutant_cases"] == before["mutant_cases"] + 1


@pytest.mark.slow
def test_a_mutants_finding_replays_from_its_file(night, tmp_path):
    target = "rare_rules:WrongRewrite"
    result = run(tmp_path, "--pass", "exp-of-sum", "--max-findings", 1, target=target)
    (finding,) = summary_of(tmp_path)["findings"]
    assert (result.returncode, sorted(finding["operators"])) == (1, ["exp", "sum"])
    case = tmp_path / finding["path"] / "case.fzr"
    assert fuzzir("replay", case, "--target", target, cwd=ROOT / "tests").returncode == 1


def test_an_example_is_varied_whole(tmp_path):
    lines = [f"    x{n + 1} = R.relu(x{n})" for n in range(12)]
    program = ["@R.function", 'def main(x0: R.Tensor((2,), "float32")):', *lines, "    return x12"]
    text = "\n".join(["format = 1", *program, 'inputs(x0=tensor((2,), "float32", [1, -2]))', ""])
    (example := tmp_path / "example.fzr").write_text(text)
    result = run(tmp_path / "out", "--pass", "twelve-relus", "--from", example, "--cases", 5)
    assert result.returncode == 0, result.stderr
    assert summary_of(tmp_path / "out")["aimed_cases"] == 5


def test_a_search_ends_without_running_a_case_that_fires_nothing(tmp_path):
    result = run(tmp_path, "--pass", "never", "--ops", 1, "--time", "2s")
    summary = summary_of(tmp_path)
    assert (result.returncode, summary["cases"]) == (3, 0)
    assert f"none of {summary['dropped_cases']:,} cases made never fire" in result.stderr


def test_a_pass_that_never_fires_is_no_clean_night(tmp_path):
    result = run(tmp_path, "--pass", "never", "--pass", "any", "--cases", 1, "--ops", 1)
    assert result.returncode == 3
    assert "cases made never fire" in result.stderr
    assert "No case made never fire" in (tmp_path / "report.html").read_text()
    markdown = job_summary(read_summary(tmp_path))
    assert "1 of the target's 5 optimisations fired" in markdown
    assert "No case made `never` fire" in markdown


def test_a_merge_has_tested_a_pass_that_fired_in_any_part(night, tmp_path):
    (tmp_path / "part").mkdir()
    summary = summary_of(night) | {"parts": ["--seed 2"]}
    summary["rule_counts"]["exp-of-sum"] = 0
    (tmp_path / "part/summary.json").write_text(json.dumps(summary))
    assert fuzzir("merge", night, tmp_path / "part", "--out", tmp_path / "both").returncode == 0


@pytest.mark.parametrize(("seconds", "ends"), [(None, True), (3600.0, False)])
def test_a_count_of_cases_ends_though_its_pass_fires_no_more(seconds, ends):
    settings = Settings(Path(), 1, cases=2, seconds=seconds, passes=("FoldConstant",))
    statistics = Statistics(settings, Mock(state={}))
    statistics.totals.add_fired(settings.passes)
    allotment = Allotment(statistics)
    for _ in range(100):
        job = allotment.next_job(1.0)
        for report in (Report(index, dropped=200) for index in (job.indices if job else ())):
            allotment.charge(job, report)
            statistics.add_run(report, is_mutant=False)
    assert (job is None) == ends


def test_a_pass_that_fires_only_in_inconclusive_cases_was_not_tested():
    passes = "FoldConstant", "FuseOps"
    statistics = Statistics(Settings(Path(), 1, passes=passes), Mock(state={}))
    statuses = Status.PASS, Status.INCONCLUSIVE
    for index, status, name in zip(statistics.cursor.take(2), statuses, passes, strict=True):
        statistics.add_run(Report(index, Verdict(status), fired=(name,)), is_mutant=False)
    assert "made FuseOps fire and got a verdict" in why_unchecked(statistics.commit(1.0))


def test_a_mutant_whose_dry_run_fails_is_not_dropped():
    checker = Mock(dry_run=lambda case: Failure(Kind.CRASH, "SIGSEGV", "import"))
    checker.target.may_have_failed_in.return_value = False
    search = Search(Settings(Path(), 1, ops=1), checker, Mock(), Mock(held=lambda *_: set()))
    job, report = Fuzz((0,), (), 1.0, False, {0: Parents("a", recipe(0), recipe(1))}), Report(0)
    assert search.candidate(report, job, lambda: False) and not report.dropped


@pytest.mark.skipif(bool(install_command("onnxruntime")), reason="needs onnxruntime")
@pytest.mark.parametrize("language", ["module", "onnx"])
def test_last_nights_corpus_brings_no_language_that_was_left_out(language):
    settings = Settings(Path(), 1, target="onnxruntime", selection=Selection(languages=(language,)))
    feedback = Statistics(settings, Mock(state={})).feedback
    feedback.take_over({"a": [Recipe(Stream(1), each) for each in ("module", "onnx", "torch")]})
    assert [each.language for each in feedback.corpus["a"]] == [language]


def test_endless_names_of_rules_leave_a_folder_that_opens(tmp_path):
    result = run(tmp_path, "--cases", 3, "--ops", 1, "--feedback", target="rare_rules:NamingNodes")
    assert result.returncode == 0, result.stderr
    counts = read_summary(tmp_path)["rule_counts"]
    assert counts["other"] and sum(counts.values()) == 6000 and read_corpus(tmp_path)


def test_a_pass_that_one_of_several_targets_lacks_is_refused_before_any_runs(tmp_path):
    result = run(tmp_path / "out", "--pass", "any", "--cases", 1, target=f"{TARGET},mini")
    assert (result.returncode, "unknown pass of mini" in result.stderr) == (2, True)
    assert not (tmp_path / "out").exists()


def test_a_settings_file_aims_and_turns_feedback_off(tmp_path):
    (config := tmp_path / "fuzzir.toml").write_text('passes = ["any"]\nfeedback = false\n')
    assert run(tmp_path / "out", "--config", config, "--cases", 5, "--ops", 1).returncode == 0
    summary = summary_of(tmp_path / "out")
    assert (summary["passes"], summary["aimed_cases"], summary["mutant_cases"]) == (["any"], 5, 0)


@pytest.mark.parametrize(
    ("target", "name", "words"),
    [
        (TARGET, "exp-of-sun", "exp-of-sum"),
        ("planted_targets:Declared", "any", "does not say what fires"),
        ("mini", "os:abort", "takes no pass of your own"),
        ("mini", "Nope", "the report of any campaign on mini lists them"),
    ],
)
def test_a_pass_that_the_target_lacks_is_refused(tmp_path, target, name, words):
    result = run(tmp_path / "out", "--pass", name, target=target)
    assert (result.returncode, words in result.stderr) == (2, True), result.stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("rule", "start", "words"),
    [
        ("any", 10**15, "corpus.json: Expected `int` <="),
        ("\udcff", 0, "corpus.json: Expected `str`"),
    ],
)
def test_a_damaged_corpus_is_refused_by_name(night, tmp_path, rule, start, words):
    (tmp_path / "old").mkdir()
    (tmp_path / "old/summary.json").write_bytes((night / "summary.json").read_bytes())
    corpus = json.loads((night / "corpus.json").read_text())
    corpus["rules"].setdefault(rule, corpus["rules"]["any"])[0]["style"][1] = start
    (tmp_path / "old/corpus.json").write_text(json.dumps(corpus))
    result = run(tmp_path / "new", "--known", tmp_path / "old", "--cases", 1)
    assert result.returncode == 2
    assert words in result.stderr
