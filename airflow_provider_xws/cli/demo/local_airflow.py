"""A real, disposable Airflow on 127.0.0.1, for the demo and the tests. This module imports no Airflow."""

from __future__ import annotations

import base64
import json
import os
import secrets
import signal
import socket
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Self

from airflow_provider_xws.cli.demo.airflow_api import AirflowApi, LocalAirflowError
from airflow_provider_xws.cli.demo.processes import ProcessTree

HOST = "127.0.0.1"

_SETTINGS = {
    "CORE__LOAD_EXAMPLES": "False",
    "CORE__EXECUTOR": "LocalExecutor",
    "CORE__PARALLELISM": "4",  # The executor forks this many workers up front.
    "CORE__DEFAULT_TASK_RETRY_DELAY": "1",
    "CORE__HOSTNAME_CALLABLE": "loopback_host.name",  # The default asks DNS for the machine's name.
    "SCHEDULER__SCHEDULER_IDLE_SLEEP_TIME": "0.5",  # Halving it starts tasks sooner, at twice the idle CPU.
    "SCHEDULER__TRIGGER_TIMEOUT_CHECK_INTERVAL": "2",
    "DAG_PROCESSOR__PARSING_PROCESSES": "1",
    "WORKERS__EXECUTION_API_TIMEOUT": "30",  # The API server's first answers are slow on a busy machine.
    "LOGGING__COLORED_CONSOLE_LOG": "False",
    "API__WORKERS": "1",
    "API__ENABLE_XCOM_DESERIALIZE_SUPPORT": "True",
}


class LocalAirflow:
    """Runs Airflow's components while the `with` block lasts, then removes every process and file.

    The components are `api-server`, `dag-processor`, `scheduler-1`, `triggerer-1` and so on. DAGs start
    paused. `connections` maps ids to Airflow's JSON form, `env` overrides any setting, and `python` is the
    interpreter of the environment whose Airflow runs.
    """

    username = "admin"
    _api_class = AirflowApi

    def __init__(
        self,
        dags_folder: Path,
        *,
        connections: Mapping[str, Mapping[str, object]] | None = None,
        env: Mapping[str, str] | None = None,
        database_url: str | None = None,
        schedulers: int = 1,
        triggerers: int = 1,
        python: str | Path = sys.executable,
    ) -> None:
        self.password = secrets.token_urlsafe(12)
        self._dags_folder = dags_folder.resolve()
        self._database_url = database_url
        self._python = str(Path(python).absolute())
        self._overrides = {
            **{f"AIRFLOW_CONN_{name.upper()}": json.dumps(conn) for name, conn in (connections or {}).items()},
            **(env or {}),
        }
        self._commands = {
            "api-server": ["api-server"],
            "dag-processor": ["dag-processor"],
            **{f"scheduler-{n + 1}": ["scheduler", "--skip-serve-logs"] for n in range(schedulers)},
            **{f"triggerer-{n + 1}": ["triggerer", "--skip-serve-logs"] for n in range(triggerers)},
        }
        self._running: dict[str, ProcessTree] = {}

    @property
    def components(self) -> list[str]:
        return list(self._commands)

    def __enter__(self) -> Self:
        with ExitStack() as cleanup:
            _interrupt_on_termination(cleanup)
            self.home = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="xws-airflow-")))
            cleanup.callback(self._kill_all)
            port = free_port()
            self.url = f"http://{HOST}:{port}"
            self.api = self._api_class(self.url, check_alive=self._check_alive, log_tails=self.log_tails)
            self._env = self._configure(port, unused_port=_hold_port(cleanup))
            self._prepare_database()
            for name in self.components:
                self.start(name)
            self.api.wait_until(self._is_healthy, "Airflow to start", timeout=240)
            self.api.log_in(self.username, self.password)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._cleanup.close()

    def start(self, name: str) -> None:
        """Start a component that is not running. This does not wait for it to be ready."""
        if name in self._running or name not in self._commands:
            stopped = [other for other in self.components if other not in self._running]
            raise ValueError(f"Cannot start {name!r}: the stopped components are {stopped}.")
        self._spawn(name, self._commands[name])

    def kill(self, name: str) -> None:
        """`kill -9` a component and its children, as when its machine dies. A scheduler's tasks die too."""
        self._tree(name).kill()
        del self._running[name]

    def log(self, name: str) -> str:
        """All that the component has printed, across restarts."""
        return (self.home / f"{name}.log").read_text(errors="replace")

    def log_tails(self, *names: str) -> str:
        return "\n".join(
            "\n".join([f"--- end of the log of {name} ---", *self.log(name).splitlines()[-20:]])
            for name in names or self._running
        )

    def _tree(self, name: str) -> ProcessTree:
        if name not in self._running:
            raise ValueError(f"{name!r} is not running: the running components are {list(self._running)}.")
        return self._running[name]

    def _configure(self, port: int, unused_port: int) -> dict[str, str]:
        passwords = self.home / "passwords.json"
        passwords.write_text(json.dumps({self.username: self.password}))
        (self.home / "config").mkdir()
        (self.home / "config" / "loopback_host.py").write_text(f"def name():\n    return {HOST!r}\n")
        settings = {
            **_SETTINGS,
            "CORE__DAGS_FOLDER": self._dags_folder,
            "CORE__FERNET_KEY": base64.urlsafe_b64encode(secrets.token_bytes(32)).decode(),
            "CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": passwords,
            "DATABASE__SQL_ALCHEMY_CONN": self._database_url or f"sqlite:///{self.home}/airflow.db?timeout=30",
            "API__HOST": HOST,
            "API__PORT": port,
            "API__BASE_URL": self.url,
            "API__SECRET_KEY": secrets.token_hex(32),
            "API_AUTH__JWT_SECRET": secrets.token_hex(64),
            # No log server runs, but the API asks for one. The default ports could be another Airflow's.
            "LOGGING__WORKER_LOG_SERVER_PORT": unused_port,
            "LOGGING__TRIGGER_LOG_SERVER_PORT": unused_port,
        }
        return {
            # The user's own Airflow settings could point at a database that matters.
            **{key: value for key, value in os.environ.items() if not key.lstrip("_").startswith("AIRFLOW")},
            **{f"AIRFLOW__{key}": str(value) for key, value in settings.items()},
            "AIRFLOW_HOME": str(self.home),
            "TMPDIR": str(self.home),
            "PYTHONUNBUFFERED": "1",
            "no_proxy": f"{HOST},localhost",
            **self._overrides,
        }

    def _spawn(self, name: str, arguments: list[str]) -> ProcessTree:
        command = [self._python, "-m", "airflow", *arguments]
        with _signals_held():  # or a process could have started that nobody knows to end
            self._running[name] = ProcessTree(command, env=self._env, log=self.home / f"{name}.log")
        return self._running[name]

    def _set_up(self, *arguments: str) -> None:
        if self._spawn("set-up", list(arguments)).wait() != 0:
            raise LocalAirflowError(f"Airflow could not set up its database.\n{self.log_tails('set-up')}")
        self.kill("set-up")

    def _prepare_database(self) -> None:
        self._set_up("db", "migrate")

    def _is_healthy(self) -> bool:
        health = self.api.request("GET", "/api/v2/monitor/health")
        kinds = {command[0].replace("-", "_") for name, command in self._commands.items() if name != "api-server"}
        return all(health[kind]["status"] == "healthy" for kind in kinds)

    def _check_alive(self) -> None:
        for name, tree in self._running.items():
            if tree.exit_code is not None:
                raise LocalAirflowError(f"{name} exited with code {tree.exit_code}.\n{self.log_tails(name)}")

    def _kill_all(self) -> None:
        # Nothing here is worth a graceful stop. The stack goes on even if a second Ctrl-C lands in one kill.
        with ExitStack() as kills:
            for name in self._running:
                kills.callback(self.kill, name)


def _interrupt_on_termination(cleanup: ExitStack) -> None:
    """By default these signals end Python without unwinding, which would leave the components running."""
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGTERM, signal.SIGHUP):
            cleanup.callback(signal.signal, number, signal.signal(number, signal.default_int_handler))


@contextmanager
def _signals_held() -> Iterator[None]:
    in_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if in_main else ()
    held: list[int] = []
    handlers = {number: signal.signal(number, lambda caught, _: held.append(caught)) for number in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for caught in held:
            signal.raise_signal(caught)


def _hold_port(cleanup: ExitStack) -> int:
    """Reserve a port without listening on it."""
    holder = cleanup.enter_context(socket.socket())
    holder.bind((HOST, 0))
    return int(holder.getsockname()[1])


def free_port() -> int:
    with ExitStack() as release:
        return _hold_port(release)
