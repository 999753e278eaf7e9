"""Drives a barrier with `period` through the protocol, with no I/O.

A run's job is the first letter of its name. A time is "12-14 01:30" in 2026, or ISO text, and local unless it says.
"""

import itertools
import json
from dataclasses import replace
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from airflow_provider_xws.core.arguments.barrier import BarrierArguments
from airflow_provider_xws.core.arguments.values import parse
from airflow_provider_xws.core.engine import refire
from airflow_provider_xws.core.engine.evaluation import Evaluation
from airflow_provider_xws.core.engine.interface import engine_of, evaluate
from airflow_provider_xws.core.explain.report import report_of
from airflow_provider_xws.core.model.cursor import cursor_from
from airflow_provider_xws.core.model.order import Order
from airflow_provider_xws.core.model.runs import LATE_MS, Job, Run, Snapshot, Trouble, ended_and_active
from airflow_provider_xws.core.orders import effect
from airflow_provider_xws.core.protocol import arming, claiming, editing, waiting
from airflow_provider_xws.core.stored import codec, current
from airflow_provider_xws.core.stored.records import Orders, Progress, State, Stored, Wait
from airflow_provider_xws.core.times import DAY, MINUTE, to_ms

DATED = {"date_from": "date"}
NEXT_MORNING = {"date_offset": timedelta(days=-1)}


class Close:
    """One barrier. `jobs` has each job's options by its letter."""

    def __init__(self, jobs, *, armed="12-14 00:00", **options):
        self.options = {"period": "day", "timezone": "Europe/Berlin", **options}
        self.jobs = jobs if isinstance(jobs, dict) else {letter: {} for letter in jobs}
        self.runs, self.names = [], {}
        self.down = {}  # by job: since when its workspace is unreachable
        self.state, self.last, self.orders = None, None, Orders()
        self.paused = set()  # the jobs whose schedule is
        self.firings, self.receipts, self.history, self.notices = [], {}, [], []
        self._armed, self._numbers = armed, itertools.count(1)

    @property
    def arguments(self):
        jobs = [{"databricks_conn_id": "c", "job_id": ord(letter), **own} for letter, own in self.jobs.items()]
        return parse(BarrierArguments, {"jobs": jobs, **self.options})

    def ms(self, time):
        if isinstance(time, int):
            return time
        moment = datetime.fromisoformat(time if time[4] == "-" else f"2026-{time}")
        return to_ms(moment if moment.tzinfo else moment.replace(tzinfo=ZoneInfo(self.options["timezone"])))

    def run(self, name, start, end=None, code="SUCCESS", trigger="", **parameters):
        """It takes half an hour, unless it has an end."""
        start_ms, run_id = self.ms(start), 10**14 + next(self._numbers)
        end_ms = self.ms(end) if end else start_ms + 30 * MINUTE
        self.runs.append(
            Run(
                ord(name[0]),
                run_id,
                start_ms,
                end_ms,
                code,
                parameters=parameters,
                trigger=trigger,
                given=(*parameters,),
            )
        )
        self.names[run_id] = name
        return self

    def snapshots(self, barrier, now_ms):
        def snapshot(job_id):
            down_ms = self.down.get(chr(job_id))
            read_ms = now_ms if down_ms is None else min(now_ms, self.ms(down_ms))
            begun = (run for run in self.runs if run.job_id == job_id and run.start_ms <= read_ms)
            shown = (run if run.end_ms <= read_ms else run._replace(end_ms=0, code=None) for run in begun)
            trouble = Trouble("unreachable", "no answer.", read_ms) if read_ms < now_ms else None
            job = Job(job_id, chr(job_id), "schedule", paused=chr(job_id) in self.paused)
            return Snapshot("1", job, *ended_and_active(shown), read_ms, read_ms - LATE_MS, trouble)

        return [snapshot(target.job) for target in barrier.targets]

    def evaluation(self, barrier, cursor, now_ms):
        snapshots = self.snapshots(barrier, now_ms)
        return Evaluation(barrier, evaluate(barrier, cursor, snapshots), snapshots, now_ms, DAY)

    @property
    def stored(self):
        return Stored(self.state, orders=self.orders, receipts=tuple(self.history))

    def order(self, verb, time, subject="", job=None):
        """As it is stored, with none of the checks."""
        self.read(time)
        barrier = current.located(self.arguments.barrier(), self.state.arming)
        target = next((target for target in barrier.targets if job and target.job == ord(job)), None)
        last, armed = self.receipts.get(subject), self.state.arming
        how = barrier.scope, armed.id, self.state.sequence, last.firing_id if last else ""
        about = (target.key, target.label) if target else ()
        order = Order(self.orders.last + 1, verb, subject, self.ms(time), "on call", "why", *how, *about)
        self.orders = Orders(orders=(*self.orders.orders, order))
        return self

    def edit(self, time, jobs=None, **options):
        self.read(time)
        self.edit_unseen(time, jobs, **options)

    def edit_unseen(self, time, jobs=None, **options):
        """As after a pause, with no read under the old arguments."""
        self.jobs, self.options = jobs or self.jobs, self.options | options
        if not current.fits(self.arguments.barrier(), self.state):
            self._arm(time)

    def _arm(self, time):
        barrier, moments = self.arguments.barrier(), [self.ms(time)] * len(self.jobs)
        present = self.evaluation(barrier, cursor_from(barrier, moments), moments[0])
        stored = self.stored
        if edit := editing.edit_of(stored, present, moments):
            seen = self.evaluation(edit.barrier, engine_of(edit.barrier).draft(edit), moments[0])
            self.state, self.warning = editing.keep_place(stored, edit, seen)
        else:
            self.state, self.warning = arming.arm(stored, present, moments, f"arming at {time}")

    def read(self, time):
        """Claims every firing that is ready, and returns all so far as "period: runs -missing"."""
        if self.state is None:
            self._arm(self._armed)
        barrier = current.located(self.arguments.barrier(), self.state.arming)
        while True:
            self.state = codec.decode(State, json.loads(json.dumps(codec.encode(self.state))))
            progress = effect.reconsidered(barrier, self.state, None, self.stored)
            self.last = self.evaluation(barrier, progress.cursor, self.ms(time))
            self.notices += self.last.verdict.notices
            wait = Wait(started_ms=0, progress=progress)
            found = waiting.observe(wait, self.last).progress
            if not found.firing:
                self.state = replace(self.state, cursor=found.cursor)
                return self.firings
            self._claim(barrier, found)

    def _claim(self, barrier, found):
        period = found.firing.subject
        earlier = claiming.earlier_firing(found, self.receipts.get(period))
        firing = found.firing
        if firing.again:
            firing = earlier and refire.completed(current.located(barrier, found.arming), firing, earlier)
        if (whole := firing and replace(found, firing=firing)) is None:
            self.state, notice = claiming.pass_over(barrier, self.state, found)
            self.notices.append(notice)
            return
        claimant = arming.Claimant("close", f"asset_triggered__{self.state.sequence:0>41}", 0, False)
        self.state, fired = claiming.commit(barrier, self.state, whole, claimant)
        self.receipts[period] = self.state.last_claim
        self.history.append(claiming.receipt_of(barrier, self.state))
        self.firings.append(self.text_of(fired.firing))

    def watch(self, time):
        """As `read`, but with a look just after each start and end on the way."""
        moments = {moment_ms + 1000 for run in self.runs for moment_ms in (run.start_ms, run.end_ms)}
        from_ms = self.last.at_ms if self.last else self.ms(self._armed)
        for moment_ms in sorted(ms for ms in moments if from_ms < ms < self.ms(time)):
            self.read(moment_ms)
        return self.read(time)

    def for_date(self, label, time):
        barrier = self.arguments.barrier(self.arguments.window({"for_date": label}))
        self.last = self.evaluation(barrier, waiting.new_wait(barrier, 0).progress.cursor, self.ms(time))
        return self.last.verdict.firing and self.text_of(self.last.verdict.firing)

    def firing_id(self, label, time, dag_run):
        self.for_date(label, time)
        barrier, verdict = self.last.barrier, self.last.verdict
        barrier = replace(barrier, window=barrier.window._replace(dag_run=dag_run))
        return claiming.fired_in(barrier, Progress(cursor=verdict.cursor, firing=verdict.firing)).firing_id

    def text_of(self, firing):
        runs = [self.names[completion.run_id] for completion in firing.completions]
        return " ".join([f"{firing.subject}:", *runs, *(f"-{chr(int(slot.job_id))}" for slot in firing.missing)])

    @property
    def report(self):
        return str(report_of(self.last))

    @property
    def causes(self):
        return [reason.cause for reason in self.last.verdict.diagnosis.reasons]

    @property
    def size(self):
        return len(json.dumps(codec.encode(self.state)))


class Plain(Close):
    """A barrier with no `period`, whose runs are given by their end on December 14."""

    @property
    def arguments(self):
        jobs = [{"databricks_conn_id": "c", "job_id": ord(letter), **own} for letter, own in self.jobs.items()]
        options = {name: value for name, value in self.options.items() if name not in ("period", "timezone")}
        return parse(BarrierArguments, {"jobs": jobs, **options})

    def ms(self, time):
        return super().ms(f"12-14 {time}" if isinstance(time, str) and time[2] == ":" else time)

    def ends(self, name, end, code="SUCCESS", *, start=None, **parameters):
        return self.run(name, start or self.ms(end) - MINUTE, end, code, **parameters)
