"""Errors that waiting will not cure. Each message names the cause and the next step."""


class XwsError(Exception):
    """Base of the errors that this package raises."""


class ArgumentError(XwsError, ValueError):
    """An argument is malformed, or contradicts another."""


class AccessError(XwsError):
    """A connection, workspace or job is missing, forbidden, or not the one that was asked for."""


class HistoryError(XwsError):
    """The barrier would have to see further back than Databricks keeps runs."""


class MismatchError(XwsError):
    """Under `fail_on_mismatch`, a missing job ended in a way that does not match."""


class StateError(XwsError):
    """Stored state is unreadable, or does not allow what the task was about to do."""


class NewerFormatError(StateError):
    """A later release wrote the state, so this one neither reads it nor overwrites it."""


class StoreDownError(StateError):
    """What a task has to read or write is out of reach. Unlike the others, this is worth another try."""


class LaunchError(XwsError):
    """The downstream job could not be started, or its run failed.

    :param termination_code: of the run that failed, such as "CLOUD_FAILURE". None if no run has ended.
    """

    def __init__(self, message: str, termination_code: str | None = None) -> None:
        super().__init__(message)
        self.termination_code = termination_code
