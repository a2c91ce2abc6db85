"""Cases that a driver takes through each step together."""

import contextlib
import time
from dataclasses import replace
from unittest.mock import Mock

from fuzzir.campaign.coordinator import Coordinator
from fuzzir.campaign.driver import Driver
from fuzzir.campaign.jobs import Fuzz, Report
from fuzzir.campaign.settings import Settings
from fuzzir.campaign.statistics import Statistics
from fuzzir.campaign.store import Store
from fuzzir.run.pool import End
from fuzzir.targets import load_target
from fuzzir.targets.mini.adapter import MiniTarget
from fuzzir_oracles.judge import Status, Verdict


def test_a_group_gives_the_reports_that_its_cases_give_alone(tmp_path):
    settings = Settings(tmp_path, 1, ops=2, version=load_target("mini").version)
    with Driver(settings, lambda: False) as driver:
        alone, grouped = (
            [replace(each, cpu_seconds={}) for each in driver(Fuzz((0, 1, 2, 3), (), 60, True, n))]
            for n in (1, 3)
        )
    assert grouped == alone
    assert [report.index for report in grouped if report.verdict] == [0, 1, 2, 3]


def test_a_harness_error_in_a_group_is_charged_to_its_own_case(tmp_path, monkeypatch):
    settings = Settings(tmp_path, 1, ops=2, version=load_target("mini").version)
    odd = settings.case(1)[0]
    monkeypatch.setattr(MiniTarget, "check_settings", lambda self, case: 1 / (case != odd))
    with Driver(settings, lambda: False) as driver:
        reports = list(driver(Fuzz((0, 1, 2), (), 60, True, 3)))
    assert {each.index: bool(each.error) for each in reports} == {0: False, 1: True, 2: False}


class DyingPool:
    """Its one driver dies in any group that holds case 10."""

    is_local, size, job = True, 1, None

    @property
    def has_room(self):
        return self.job is None

    def submit(self, job):
        self.job = job

    def poll(self, seconds):
        job, self.job = self.job, None
        for start in range(0, len(job.indices), job.together):
            if 10 in (group := job.indices[start : start + job.together]):
                yield job, End.LOST
                return
            yield from ((job, Report(index, Verdict(Status.PASS))) for index in group)
        yield job, End.DONE


def test_a_death_in_a_group_is_charged_to_the_case_that_caused_it(tmp_path):
    with Store(tmp_path, resume=False) as store:
        statistics = Statistics(Settings(tmp_path, 1, cases=30), store)
        statistics.cases_together = 4
        pool = contextlib.nullcontext(DyingPool())
        summary = Coordinator(statistics, Mock(), time.monotonic()).run(pool)
    assert summary["cases"] == 29
    assert [error["case"] for error in summary["harness_errors"]] == [-1, 10]
