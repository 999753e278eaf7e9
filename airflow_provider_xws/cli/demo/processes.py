"""Start a command with its output in a file, and end it together with all that it spawned."""

from __future__ import annotations

import os
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil


class ProcessTree:
    """A command and its descendants, kept in a POSIX session of their own so that orphans are found too."""

    def __init__(self, command: Sequence[str], *, env: Mapping[str, str], log: Path) -> None:
        with log.open("ab") as output:
            self._leader = subprocess.Popen(
                command,
                env=env,
                cwd=log.parent,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

    @property
    def exit_code(self) -> int | None:
        return self._leader.poll()

    def wait(self) -> int:
        return self._leader.wait()

    def members(self) -> set[psutil.Process]:
        """The live processes. Airflow gives each task a process group, so one group would miss them."""
        found: set[psutil.Process] = set()
        for pid in psutil.pids():
            with suppress(OSError, psutil.Error):
                if os.getsid(pid) == self._leader.pid:
                    process = psutil.Process(pid)
                    found |= {process, *process.children(recursive=True)}
        return {process for process in found if _is_alive(process)}

    def kill(self) -> None:
        """Send SIGKILL until nothing is left, since a member may fork meanwhile."""
        while members := self.members():
            for process in members:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            time.sleep(0.02)
        self._leader.wait()


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
