"""Airflow loads this as `airflow_local_settings`. Its own warning of a blocked loop does not say who blocked it."""

import asyncio
import gc
import json
import os
import sys
import threading
import time
import traceback
from pathlib import Path

__all__ = []
collecting = [0.0]  # seconds so far
run_step = asyncio.Handle._run
step_began = [None]
stuck_in = []  # the stack of the present step, once it has run for long


def time_collection(phase: str, _: dict) -> None:
    collecting[0] += time.perf_counter() if phase == "stop" else -time.perf_counter()


def timed_step(handle: asyncio.Handle) -> None:
    callback, began, collected = handle._callback, time.perf_counter(), collecting[0]
    step_began[0] = began
    stuck_in.clear()
    run_step(handle)
    step_began[0] = None
    seconds, task = time.perf_counter() - began, getattr(callback, "__self__", None)
    if seconds > 0.02 and isinstance(task, asyncio.Task):
        # A trigger's task is named after its task instance.
        source = getattr(task.get_coro(), "cr_code", None)
        ours = task.get_name().startswith("barriers_") or "airflow_provider_xws" in repr(source)
        step = {"task": task.get_name(), "ours": ours, "seconds": seconds, "collecting": collecting[0] - collected}
        step["stack"] = stuck_in[:]
        with Path(os.environ["AIRFLOW_HOME"], "slow_steps.jsonl").open("a") as file:
            print(json.dumps(step), file=file)


def sample_long_steps() -> None:
    while True:
        time.sleep(0.05)
        if (began := step_began[0]) and time.perf_counter() - began > 0.1:
            frames = traceback.walk_stack(sys._current_frames()[threading.main_thread().ident])
            stuck_in[:] = [f"{frame.f_globals.get('__name__')}.{frame.f_code.co_name}" for frame, _ in frames]


def watch_steps() -> None:
    threading.Thread(target=sample_long_steps, daemon=True).start()
    gc.callbacks.append(time_collection)
    asyncio.Handle._run = timed_step


if "triggerer" in sys.argv:
    os.register_at_fork(after_in_child=watch_steps)
