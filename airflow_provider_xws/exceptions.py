"""The errors that this package raises. A task that fails at once has one of them as its error's `__cause__`."""

from airflow_provider_xws.core.model.errors import (
    AccessError,
    ArgumentError,
    HistoryError,
    LaunchError,
    MismatchError,
    NewerFormatError,
    StateError,
    StoreDownError,
    XwsError,
)

__all__ = [
    "AccessError",
    "ArgumentError",
    "HistoryError",
    "LaunchError",
    "MismatchError",
    "NewerFormatError",
    "StateError",
    "StoreDownError",
    "XwsError",
]
