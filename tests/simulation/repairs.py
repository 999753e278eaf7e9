"""One launch task, tried until its run succeeds, while workers die, replies and tokens are lost, and people step in.

    python -m tests.simulation.repairs --first 0 --count 5000

The judge sees only what the emulator did, how each try ended and what it logged, never the task's record.
"""

import argparse
import asyncio
import json
import logging
import sys
from contextlib import suppress
from dataclasses import replace
from multiprocessing import Pool
from random import Random

from airflow_provider_xws.core.arguments.values import parse
from airflow_provider_xws.core.launch.draft import Draft
from airflow_provider_xws.core.launch.request import LaunchArguments, Policy
from airflow_provider_xws.core.model.errors import LaunchError, StoreDownError, XwsError
from airflow_provider_xws.core.stored import codec
from airflow_provider_xws.core.stored.records import LaunchWait
from airflow_provider_xws.jobs_api.errors import UnavailableError, error_for
from airflow_provider_xws.runtime.cancel import cancel_and_record, cancel_attempt
from airflow_provider_xws.runtime.launch import Launcher, NotDone, follow
from airflow_provider_xws.runtime.start import FinalError, Launch, UnknownRunError
from airflow_provider_xws.testing import Fault, Quirks, Request
from tests.simulation.world import MemoryStore, World

STORM_SECONDS, LAST_SECOND = 3 * 3600, 8 * 3600
POKE_SECONDS = 15
# As the manual says, a cancellation this near to the task's latest request counts as the task's, and no other does.
SECONDS_BEFORE, SECONDS_AFTER = 5, 300
TASKS = ["post_tax", {"task_key": "post_ledger", "depends_on": [{"task_key": "post_tax"}]}]


class Died(BaseException):
    pass


class TaskLog:
    def __init__(self):
        self.doubt = None

    def info(self, *_):
        pass

    def warning(self, text, *values):
        if "may be this task's" in text % values:
            self.doubt = text % values


class Judge:
    def __init__(self, job, policy, clock):
        self.faults = []
        self.starts = self.repairs = self.cancels = self.doubts = 0
        self._was_cleared = False  # since the last start
        self._job, self._policy, self._clock = job, policy, clock
        self._started_in_this_try = False
        self._stopped_by_person = self._is_clear_unseen = False
        self._cancelled_by_task = False
        self._asked_to_cancel_at = self._ended_at = -SECONDS_AFTER

    def expect(self, condition, fault):
        if not condition:
            self.faults.append(f"{self._clock():.0f} s: {fault}")

    def is_success(self, code):
        return code == "SUCCESS" or (code == "SUCCESS_WITH_FAILURES" and not self._policy.fail_on_success_with_failures)

    def _is_final(self, code):
        if code == "USER_CANCELED" and not self._policy.retry_cancelled:
            return True
        return not self._policy.retry_failed or (code == "SUCCESS_WITH_FAILURES" and not self._policy.repair_run)

    def ends(self):
        """Of each run and each repair so far. None is one that goes on."""
        return [attempt.status.code for run in self._job.launched for attempt in run.attempts]

    def on_try(self):
        self._started_in_this_try = False

    def on_start(self, earlier_ends, *, is_repair):
        self.expect(not self._started_in_this_try, "One try started two runs or repairs.")
        self.expect(None not in earlier_ends, "It started a run beside one that goes on.")
        self.expect(not any(map(self.is_success, earlier_ends)), "It started again after a success.")
        self.expect(not self._stopped_by_person, "It started again what a person had cancelled.")
        self.expect(is_repair == (self._policy.repair_run and bool(earlier_ends)), "It confused a run with a repair.")
        if earlier_ends and self._is_final(earlier_ends[-1]) and earlier_ends[-1] != "USER_CANCELED":
            self.expect(self._was_cleared, f"It started again after {earlier_ends[-1]}, with no clear.")
        self.expect(not earlier_ends or self._policy.retry_failed or self._was_cleared, "It had no retries to use.")
        self._was_cleared = False
        run = self._job.launched[-1]
        self.expect(run.parameters == run.requests[0]["job_parameters"], "A repair changed the parameters.")
        postings = [task.status.code for task in run.tasks if task.task_key == "post_tax"]
        self.expect("SUCCESS" not in postings[:-1], "A task that had succeeded ran again.")
        self._started_in_this_try, self._cancelled_by_task = True, False
        self.starts += 1
        self.repairs += is_repair

    def on_person_cancelling(self):
        is_unmistakable = self._clock() - self._asked_to_cancel_at > SECONDS_AFTER
        self._ended_at = self._clock()
        self._stopped_by_person = is_unmistakable and not self._policy.retry_cancelled

    def on_task_cancelling(self):
        self._asked_to_cancel_at = self._clock()
        self._stopped_by_person &= self._clock() - self._ended_at > SECONDS_BEFORE
        self._cancelled_by_task &= self.ends()[-1:] == [None]

    def on_task_cancelled(self):
        """Its request took effect, and it had time to remember that."""
        self._cancelled_by_task = True
        self.cancels += 1

    def on_clear(self):
        self._stopped_by_person, self._is_clear_unseen, self._was_cleared = False, True, True

    def on_write(self):
        """Airflow does not say when a task was cleared, so a clear dates from the first write after it."""
        if self._is_clear_unseen:
            self._stopped_by_person = self._is_clear_unseen = False
            if self._policy.cancel_on_kill:
                self._asked_to_cancel_at = self._clock()

    def on_outcome(self, error):
        code = self.ends()[-1]
        self.expect(code is not None, "It reported the outcome of a run that goes on.")
        self.expect(self.is_success(code) == (error is None), f"It reported {error!r} for {code}.")
        is_final = error is not None and self._is_final(code)
        self.expect(isinstance(error, FinalError) == is_final, "It misjudged a retry.")
        self.expect(error is None or not self._cancelled_by_task, "Its own cancellation cost it a try.")

    def on_doubt(self, error, *, sends_firing):
        self.expect(not sends_firing, "It did not know its own run by the completions.")
        self.expect(f"Run {self._job.launched[-1].run_id} " in str(error), "It did not name its run.")
        self.doubts += 1


class Story:
    """Plays Airflow, Databricks' scheduler and the people. It is also the task's store, as a worker reaches it."""

    is_reliable = True

    def __init__(self, seed):
        rng = self.rng = Random(seed)
        self.world = World(seed)
        quirks = Quirks.random(rng)
        self.sends_firing = rng.random() < 0.7
        # A token has to last until its run is listed. With nothing to know the run by, it has to last ten minutes.
        least_seconds = (
            quirks.listing_delay_seconds + 60 * bool(quirks.listing_delay_seconds) if self.sends_firing else 660
        )
        quirks = replace(
            quirks,
            idempotency_token_seconds=rng.choice([least_seconds, least_seconds, 3600, None]),
            failed_run_frees_token=quirks.failed_run_frees_token and not least_seconds,
        )
        self.workspace = self.world.workspace("finance", quirks=quirks)
        self.job = self.workspace.job(99, tasks=TASKS)
        self.policy = Policy(*(rng.random() < 0.5 for _ in range(3)), rng.random() < 0.7, rng.random() < 0.8)
        self.judge = Judge(self.job, self.policy, self.world.loop.time)
        self.death_rate, self.fault_rate = rng.choice([0, 0.05, 0.2]), rng.choice([0, 0.3, 0.6])
        self.tries = self.clears = 0
        self._failures_left = rng.randint(1, 5)
        self._store = MemoryStore()
        self._launcher = None
        self._log = TaskLog()

    def play(self):
        async def both():
            databricks = asyncio.create_task(self._run_jobs())
            try:
                async with asyncio.timeout(LAST_SECOND):  # `wait_for` takes other turns from Python 3.12 on
                    await self._run_task()
            except TimeoutError:
                self.judge.expect(False, "It never finished.")
            assert databricks.cancel(), databricks.exception()

        self.world.run(both())
        return self.judge

    def happens(self, rate):
        return self.world.loop.time() < STORM_SECONDS and self.rng.random() < rate

    def may_die(self):
        if self.happens(self.death_rate):
            raise Died

    async def get(self, key):
        return await self._store.get(key)

    async def set(self, key, value):
        self.may_die()
        if self.happens(self.death_rate / 2):
            raise StoreDownError("The store is down.")
        await self._store.set(key, value)
        self.judge.on_write()
        self.may_die()

    async def _run_jobs(self):
        while True:
            await asyncio.sleep(self.rng.choice([1, 10, 100, 400]) * self.rng.random())
            if self.happens(self.fault_rate / 2):
                self.workspace.inject(self.rng.choice(list(Fault)), times=self.rng.randint(1, 3), hang_seconds=20)
            for run in self.job.launched:
                if run.state == "RUNNING":
                    self._end(run)

    def _end(self, run):
        failures = ["RUN_EXECUTION_ERROR", "RUN_EXECUTION_ERROR", "SUCCESS_WITH_FAILURES", "USER_CANCELED"]
        code = self.rng.choice(failures) if self._failures_left > 0 else "SUCCESS"
        self._failures_left -= 1
        run.finish_task("post_tax")
        if code == "USER_CANCELED":
            self.judge.on_person_cancelling()
        elif code != "SUCCESS":
            run.finish_task("post_ledger", "RUN_EXECUTION_ERROR")
        run.finish(code)

    async def _run_task(self):
        while True:
            self.tries += 1
            self.judge.on_try()
            try:
                if await self._try():
                    self.judge.on_outcome(None)
                    return None
                if self._log.doubt:  # whoever clears a task has read its log
                    return self.judge.on_doubt(self._log.doubt, sends_firing=self.sends_firing)
                continue  # a cleared task starts again at once
            except UnknownRunError as error:  # somebody looks at the run, and marks the task
                return self.judge.on_doubt(error, sends_firing=self.sends_firing)
            except LaunchError as error:
                self.judge.on_outcome(error)
                if isinstance(error, FinalError) and not self.happens(self.death_rate):
                    self._clear()  # else the worker died before it told Airflow, which retries
            except (Died, XwsError):
                pass
            await asyncio.sleep(self.rng.choice([1, 60, 400, 700]))

    async def _try(self):
        """Whether it succeeded. False if it was cleared meanwhile."""
        limit = self.rng.uniform(1, 120) if self.happens(0.3) else None
        self._launcher = None
        with suppress(TimeoutError):
            async with asyncio.timeout(limit):
                return await self._work()
        attempt = self._launcher and self._launcher.attempt
        took_effect, writes = [], self._store.writes.total()

        async def cancel(run_id):
            self.judge.on_task_cancelling()
            run = self.workspace.runs[run_id]
            state = run.state
            try:
                await self._post("runs/cancel", {"run_id": run_id}, "")
            finally:
                took_effect.append(state == "RUNNING" and (run.state == "TERMINATING" or run.code == "USER_CANCELED"))

        # A clear after a success asks for a new run.
        is_clear = self.rng.random() < 0.5 and not any(map(self.judge.is_success, self.judge.ends()))
        if self.policy.cancel_on_kill and is_clear:  # by the trigger, which can write no record
            self.judge.on_task_cancelling()
            with suppress(Died):
                await cancel_attempt(attempt, cancel, self._log)
        elif self.policy.cancel_on_kill:
            await cancel_and_record(attempt, self, cancel, self.world.now_ms(), self._log, self.policy)
        is_known = is_clear or self._store.writes.total() > writes
        # A task that never heard that its repair was taken cannot tell what it cancelled, and errs towards stopping.
        if any(took_effect) and is_known and not (attempt and attempt.repair_due):
            self.judge.on_task_cancelled()
        if not is_clear:
            raise Died
        self._clear()
        return False

    def _clear(self):
        self.clears += 1
        self.judge.on_clear()

    async def _work(self):
        given = {"databricks_conn_id": "finance", "job_id": 99, "job_parameters": {"try": str(self.tries)}}
        arguments = parse(LaunchArguments, given | {"parameter_name": "upstream_completions"})
        request = Draft(arguments, [{"job_id": "11", "run_id": "1"}] if self.sends_firing else None)
        launch = Launch("finance", 99, request, "firing", ("close", "launch", -1), self.clears, self.policy)
        launch, wait = launch._replace(is_first_try=self.tries == 1), LaunchWait()
        async with self.world.pollers() as pollers:
            while True:
                self._launcher = Launcher(launch, wait, self, self._run_now, self._log, self._repair)
                step = await self._launcher.advance(pollers, lambda _: None)
                self.may_die()
                if not isinstance(step, NotDone):
                    return True
                wait = await follow(pollers, "finance", step, POKE_SECONDS, self._log)
                wait = codec.from_text(LaunchWait, codec.to_text(wait))

    async def _run_now(self, _conn_id, request):
        return await self._post("run-now", request, "run_id")

    async def _repair(self, _conn_id, request):
        return await self._post("runs/repair", request, "repair_id")

    async def _post(self, endpoint, request, answer):
        """The SDK needs a socket, so this stands in for it."""
        self.may_die()
        if self.happens(self.fault_rate):
            lost = self.rng.choice([Fault.RESET, Fault.SERVER_ERROR, Fault.TRUNCATED, Fault.UNAVAILABLE])
            self.workspace.inject(lost, path=endpoint, applied=self.rng.random() < 0.7)
        ends = self.judge.ends()
        headers = {"Authorization": f"Bearer {self.workspace.token}"}
        body = json.dumps(request).encode()
        reply = self.workspace.handle(Request("POST", f"/api/2.2/jobs/{endpoint}", {}, headers, body))
        if len(self.judge.ends()) > len(ends):
            self.judge.on_start(ends, is_repair=endpoint == "runs/repair")
        self.may_die()
        if reply.status not in (0, 200):
            raise error_for(reply.status, reply.body.decode())
        try:
            return json.loads(reply.body).get(answer)
        except ValueError:
            raise UnavailableError(f"{endpoint} got no usable reply.") from None


def faults_of(seed):
    logging.disable()
    try:
        return Story(seed).play().faults
    except Exception as error:
        return [repr(error)]


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation.repairs")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=300, help="how many seeds")
    parser.add_argument("--processes", type=int, default=1)
    options = parser.parse_args()
    seeds = range(options.first, options.first + options.count)
    with Pool(options.processes) as pool:
        failed = {seed: faults for seed, faults in zip(seeds, pool.map(faults_of, seeds), strict=True) if faults}
    for seed, faults in failed.items():
        print(*faults, f"To replay it: {parser.prog} --first {seed} --count 1", "", sep="\n")
    print(f"{len(seeds) - len(failed)} seeds of repair and cancel passed, {len(failed)} failed.")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
