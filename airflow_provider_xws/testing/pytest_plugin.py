"""Loaded by every pytest run where this package is installed, so it imports nothing heavy."""

from collections.abc import Iterator

import pytest

from .emulator import Emulator


@pytest.fixture
def databricks_emulator() -> Iterator[Emulator]:
    """A started emulator of the Databricks Jobs API, with no workspaces yet."""
    with Emulator() as emulator:
        yield emulator
