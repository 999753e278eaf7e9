import json
from typing import NamedTuple

import pytest

from airflow_provider_xws.cli import main
from tests.cli.scene import Scene


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def xws(capsys):
    """Runs the command in this process."""

    def run(*argv):
        capsys.readouterr()
        try:
            code = main([str(word) for word in argv])
        except SystemExit as stop:
            code = stop.code
        return Outcome(code, *capsys.readouterr())

    return run


@pytest.fixture
def scene(databricks_emulator, tmp_path):
    return Scene(databricks_emulator, tmp_path)
