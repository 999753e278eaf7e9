"""Avoids a deadlock of Airflow 3.2's triggerer.

A thread that calls Airflow holds a lock until the loop has fetched its reply. The loop takes the same lock whenever a
callback or a trigger looks up a connection, to mask its password. If the two meet, every trigger stops for good.
"""

import threading
from importlib import import_module
from typing import Any


class _LockForThreads:
    """The loop can do without it: Airflow refuses its blocking call before that touches the socket."""

    def __init__(self, lock: Any) -> None:
        self._lock = lock
        self._loop_thread = threading.current_thread()

    def __enter__(self) -> None:
        if threading.current_thread() is not self._loop_thread:
            self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        if threading.current_thread() is not self._loop_thread:
            self._lock.release()


def keep_loop_off_thread_lock() -> None:
    """Call it on the loop. It does nothing outside a triggerer."""
    comms: Any = getattr(import_module("airflow.sdk.execution_time.task_runner"), "SUPERVISOR_COMMS", None)
    lock = getattr(comms, "_thread_lock", None)
    if type(comms).__name__ == "TriggerCommsDecoder" and lock and not isinstance(lock, _LockForThreads):
        comms._thread_lock = _LockForThreads(lock)
