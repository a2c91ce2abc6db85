"""What a campaign does when its own processes fail."""

import contextlib
import time
from unittest.mock import Mock

from fuzzir.campaign.coordinator import Coordinator
from fuzzir.campaign.driver import Driver
from fuzzir.campaign.findings import Findings
from fuzzir.campaign.jobs import Fuzz, Report
from fuzzir.campaign.settings import Settings
from fuzzir.campaign.statistics import Statistics
from fuzzir.campaign.store import Store
from fuzzir.run.pool import End
from fuzzir.targets import load_target
from fuzzir.targets.mini.adapter import MiniTarget
from fuzzir_oracles.judge import Status, Verdict


def test_a_harness_error_is_charged_to_its_own_case(tmp_path, monkeypatch):
    settings = Settings(tmp_path, 1, ops=2, version=load_target("mini").version)
    odd = settings.case_of(settings.recipe(1)).case
    monkeypatch.setattr(MiniTarget, "check_settings", lambda self, case: 1 / (case != odd))
    with Driver(settings, lambda: False) as driver:
        reports = list(driver(Fuzz((0, 1, 2), (), 60, True)))
    assert {each.index: bool(each.error) for each in reports} == {0: False, 1: True, 2: False}


class DyingPool:
    """Its one driver dies on case 10."""

    is_local, size, job = True, 1, None

    @property
    def has_room(self):
        return self.job is None

    def submit(self, job):
        self.job = job

    def poll(self, seconds):
        job, self.job = self.job, None
        for index in job.indices:
            if index == 10:
                yield job, End.LOST
                return
            yield job, Report(index, Verdict(Status.PASS))
        yield job, End.DONE


def test_a_case_that_kills_two_drivers_is_passed_over(tmp_path):
    with Store(tmp_path, resume=False) as store:
        statistics = Statistics(Settings(tmp_path, 1, cases=30), store)
        pool = contextlib.nullcontext(DyingPool())
        summary = Coordinator(statistics, Mock(), time.monotonic()).run(pool)
    assert summary["cases"] == 29
    assert [error["case"] for error in summary["harness_errors"]] == [10, 10]


def test_a_case_that_kills_a_batch_takes_no_other_with_it(tmp_path, monkeypatch):
    class BatchingPool(DyingPool):
        def poll(self, seconds):
            if self.job.is_batch and 10 in self.job.indices:
                job, self.job = self.job, None
                return [(job, End.LOST)]
            return super().poll(seconds)

    monkeypatch.setattr(MiniTarget, "batched_share", 1.0)
    monkeypatch.setattr(MiniTarget, "batch_size", 16)
    with Store(tmp_path, resume=False) as store:
        statistics = Statistics(Settings(tmp_path, 1, cases=30), store)
        pool = contextlib.nullcontext(BatchingPool())
        summary = Coordinator(statistics, Mock(), time.monotonic()).run(pool)
    assert (summary["cases"], summary["harness_error_count"]) == (29, 3)


def test_a_campaign_that_stopped_early_for_triage_stays_finished(tmp_path, monkeypatch):
    monkeypatch.setattr(Findings, "has_bugs", True)
    settings = Settings(tmp_path, 1, seconds=1000)
    with Store(tmp_path, resume=False) as store:
        statistics = Statistics(settings, store)
        statistics.totals.verdicts[Status.PASS] += 1
        statistics.add_recognition(50)
        statistics.commit(wall_seconds=996)
    with Store(tmp_path, resume=True) as store:
        pool = contextlib.nullcontext(DyingPool())
        summary = Coordinator(Statistics(settings, store), Mock(), time.monotonic()).run(pool)
    assert summary["cases"] == 1
