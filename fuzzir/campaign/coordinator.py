"""Runs a campaign: hands jobs to a pool of drivers, and commits what they report."""

import contextlib
import math
import os
import signal
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Protocol

from fuzzir.campaign.allotment import Allotment
from fuzzir.campaign.jobs import Explore, Fuzz, Job, Recheck, Report, Triage
from fuzzir.campaign.statistics import Statistics
from fuzzir.campaign.summary import Earlier, Entry, Summary
from fuzzir.errors import HarnessError
from fuzzir.run.pool import End, Pool
from fuzzir.run.scripts import children_cpu_seconds

# Shares of the time: when reduction must wrap up, and when nothing more is waited for.
_WRAP_UP, _CUT_OFF = 1.02, 1.05
# Long enough that handing a batch over costs little beside it.
_LOCAL_BATCH_SECONDS, _REMOTE_BATCH_SECONDS = 1.0, 2.0
_COMMIT_INTERVAL = 5.0
_LAST_WORDS = 5.0
_ERRORS_TOLERATED = 20
# In limits on one case.
_LONGEST_OVERTIME = 20
# The time kept for telling the last failures from known bugs: at least this many seconds, this
# many recognitions and this many cases, and at most this share of the campaign.
_RESERVED_SECONDS, _RESERVED_RECOGNITIONS, _RESERVED_CASES, _MOST_RESERVED = 2.0, 4, 60, 0.3
# The exit status then no longer hangs on it.
_MOST_RESERVED_ONCE_FAILED = 0.03
# While earlier findings are rechecked, fuzzing gets this share of their time, in this first share
# of the campaign.
_BESIDE_RECHECKS = 0.25


class Display(Protocol):
    def update(self, statistics: Statistics, seconds: float) -> None: ...

    def announce(self, entry: Entry | Earlier) -> None: ...


class Coordinator:
    """`started` is on the monotonic clock, and counts this start's loading and probing."""

    def __init__(self, statistics: Statistics, display: Display, started: float) -> None:
        self._statistics, self._display = statistics, display
        self._zero = started - statistics.earlier_wall_seconds
        self._seconds = statistics.settings.seconds or math.inf
        self._cut_off_at = self._zero + self._seconds * _CUT_OFF
        self.is_interrupted = False
        self._out: list[Job] = []
        self._deadly: set[int] = set()
        self._rechecks = statistics.rechecks()
        self._recheck: Recheck | None = None
        self._has_cases = True
        self._allotment = Allotment(statistics)
        # CPU seconds since this start, by type of job.
        self._charged: defaultdict[type[Job], float] = defaultdict(float)
        self._sent_at: dict[int, float] = {}
        self._errors_before = statistics.totals.counts["harness_error_count"]
        self._total_before = statistics.totals.cpu_seconds["total"]
        self._own_seconds = 0.0
        statistics.totals.cpu_seconds["total"] += children_cpu_seconds()
        statistics.totals.cpu_seconds["startup"] += sum(os.times()[:4])

    def run(self, pool: contextlib.AbstractContextManager[Pool]) -> Summary:
        """Ctrl-C, SIGTERM and SIGHUP end it early, with all that it has learnt committed."""
        with self._heeding_signals():
            self._commit()
            self._recheck = next(self._rechecks, None)
            try:
                with pool as drivers:
                    self._serve(drivers)
                self._statistics.keep_histories()
            except HarnessError:
                # It may be the disk that has failed.
                with contextlib.suppress(HarnessError):
                    self._commit()
                raise
            # The system's count is the whole truth, but only of local processes that have ended.
            seconds = self._statistics.totals.cpu_seconds
            self._charge_own()
            seconds["total"] = max(seconds["total"], self._total_before + sum(os.times()[:4]))
            return self._commit()

    def _serve(self, pool: Pool) -> None:
        began = committed = time.monotonic()
        is_told = False
        while not self._must_stop():
            while not self.is_interrupted and pool.has_room and (job := self._next_job(pool)):
                self._out.append(job)
                self._sent_at[id(job)] = time.monotonic()
                pool.submit(job)
            if not self._out:
                return
            if self.is_interrupted and not is_told:
                is_told = True
                pool.interrupt()
            patience = min(0.25, max(self._cut_off_at - time.monotonic(), 0.02))
            for job, answer in pool.poll(patience):
                if isinstance(answer, End):
                    self._finish(job, answer)
                elif news := self._take_in(job, answer):
                    self._commit()
                    self._display.announce(news)
                    if self._must_stop():
                        return
            now = time.monotonic()
            self._display.update(self._statistics, now - self._zero)
            # More often at first, so that a job which is killed again and again still gets on.
            if now - committed > min(0.5 + (now - began) / 4, _COMMIT_INTERVAL):
                committed = now
                self._commit()

    def _next_job(self, pool: Pool) -> Job | None:
        statistics, totals = self._statistics, self._statistics.totals
        elapsed = time.monotonic() - self._zero
        left, wrap_up = self._seconds - elapsed, self._seconds * _WRAP_UP - elapsed
        rechecking = {job.id for job in self._out if isinstance(job, Recheck)}
        if (job := self._recheck) and not self._fuzzes_first(elapsed):
            if left <= 0 or job.duplicate_of in rechecking:
                return None
            self._recheck = next(self._rechecks, None)
            return replace(job, seconds=wrap_up)
        # Until all are in, a known bug could be taken for a new one.
        if not job and not rechecking:
            if wrap_up > 0 and (waiting := statistics.next_for_triage()):
                return Triage(waiting, statistics.findings.knowledge(), wrap_up)
        elif not job and elapsed > _BESIDE_RECHECKS * self._seconds:
            return None
        patterns = statistics.findings.patterns()
        left -= self._reserve()
        if left > 0 and not job and (centre := statistics.exploration.take(totals)):
            return Explore(*centre, patterns, left)
        wanted = _LOCAL_BATCH_SECONDS if pool.is_local else min(_REMOTE_BATCH_SECONDS, left / 4)
        if left <= 0 or not (fuzz := self._allotment.next_job(wanted)):
            self._has_cases = False
            return self._next_job(pool) if job else None
        return replace(fuzz, patterns=patterns, seconds=left, stops_at_failure=pool.is_local)

    def _fuzzes_first(self, elapsed: float) -> bool:
        """Fuzzing starts at once. It stands back soon, since its failures wait for the rechecks."""
        if not self._has_cases or elapsed > _BESIDE_RECHECKS * self._seconds:
            return False
        is_idle = not any(isinstance(job, Fuzz) for job in self._out)
        return is_idle and self._charged[Fuzz] <= _BESIDE_RECHECKS * self._charged[Recheck]

    def _reserve(self) -> float:
        """How early to stop fuzzing, so that the last failures get their triage."""
        findings, totals = self._statistics.findings, self._statistics.totals
        if not findings.has_bugs or not totals.cases:
            return 0.0
        wanted = max(
            _RESERVED_SECONDS,
            _RESERVED_RECOGNITIONS * self._statistics.longest_recognition,
            _RESERVED_CASES * totals.cpu_seconds["target"] / totals.cases,
        )
        share = _MOST_RESERVED_ONCE_FAILED if findings.fresh_count else _MOST_RESERVED
        return min(wanted, share * self._seconds)

    def _take_in(self, job: Job, report: Report) -> Entry | Earlier | None:
        self._charge_own()
        self._statistics.charge(report)
        self._charged[type(job)] += report.cpu_seconds.get("total", 0.0)
        match job:
            case Fuzz():
                self._allotment.charge(job, report)
                self._statistics.add_run(report, is_mutant=bool(job.parents))
                return None
            case Triage():
                if report.known_id:
                    self._statistics.add_recognition(time.monotonic() - self._sent_at[id(job)])
                return self._statistics.add_triage(job.waiting, report)
            case Recheck():
                return self._statistics.add_recheck(job, report)
            case Explore():
                self._statistics.add_variant(report)
                return None

    def _finish(self, job: Job, end: End) -> None:
        self._out = [each for each in self._out if each is not job]
        del self._sent_at[id(job)]
        cursor = self._statistics.cursor
        left = cursor.still_out(job.indices) if isinstance(job, Fuzz) else []
        if end is End.LOST and not self.is_interrupted:
            index = left[0] if left else -1
            self._statistics.totals.add_error(index, "a driver process died, and was replaced")
            if isinstance(job, Fuzz) and job.is_batch:
                self._allotment.run_alone(left)
            elif index in self._deadly:  # A case that has killed two drivers would kill a third.
                cursor.check_off(left.pop(0))
            self._deadly.update(left[:1])
        cursor.give_back(left)

    def _must_stop(self) -> bool:
        totals, wanted = self._statistics.totals, self._statistics.settings.max_findings
        errors = totals.counts["harness_error_count"] - self._errors_before
        return (
            self._is_cut_off()
            or errors > _ERRORS_TOLERATED + totals.cases // 100
            or (wanted is not None and self._statistics.findings.fresh_count >= wanted)
        )

    def _is_cut_off(self) -> bool:
        """Cases that are running are waited for, since one may be a hang. Drivers limit that."""
        overtime = time.monotonic() - self._cut_off_at
        is_running = any(isinstance(job, Fuzz | Explore) for job in self._out)
        if overtime < 0 or self.is_interrupted or not is_running:
            return overtime >= 0
        if overtime > _LONGEST_OVERTIME * max(self._statistics.settings.limits.seconds, 20):
            raise HarnessError("a driver never said how its last case went")
        return False

    def _charge_own(self) -> None:
        now = time.process_time()
        self._statistics.totals.cpu_seconds["total"] += now - self._own_seconds
        self._own_seconds = now

    def _commit(self) -> Summary:
        self._charge_own()
        return self._statistics.commit(time.monotonic() - self._zero)

    def _interrupt(self, *_: object) -> None:
        """Drivers get a moment to hand in what they are reducing. A second signal ends that."""
        patience = 0 if self.is_interrupted else _LAST_WORDS
        self._cut_off_at = min(self._cut_off_at, time.monotonic() + patience)
        self.is_interrupted = True

    @contextlib.contextmanager
    def _heeding_signals(self) -> Iterator[None]:
        # Under nohup a hang-up is ignored, and must stay so.
        numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        heeded = (n for n in numbers if n != signal.SIGHUP or signal.getsignal(n) != signal.SIG_IGN)
        earlier = {number: signal.signal(number, self._interrupt) for number in heeded}
        # A driver that has only just been forked would die of it.
        earlier[signal.SIGUSR1] = signal.signal(signal.SIGUSR1, signal.SIG_IGN)
        try:
            yield
        finally:
            for number, handler in earlier.items():
                signal.signal(number, handler)
