"""A launch's retries where its author gave none. They serve a worker that dies, and never start a failed job again."""

from typing import Any

from airflow_provider_xws.airflow_io.compat import BaseOperator, conf

DEFAULT_RETRIES = 3
# Takes that fact from `.partial()` to the constructor, which by then is given a number either way.
_NOT_GIVEN = "_retries_not_given"


class DefaultRetries(BaseOperator):
    def __init__(self, *, retries: int | None = None, **kwargs: Any) -> None:
        is_given = not kwargs.pop(_NOT_GIVEN, False) and retries is not None
        super().__init__(retries=_default() if retries is None else retries, **kwargs)
        self._were_retries_given = is_given

    @classmethod
    def partial(cls, **kwargs: Any) -> Any:
        """The scheduler takes a mapped task's retries from here, and never calls the constructor."""
        mapped = super().partial(**kwargs)
        holders = mapped.kwargs.get("task_group"), mapped.kwargs.get("dag")
        places = [kwargs, kwargs.get("default_args"), *(getattr(holder, "default_args", None) for holder in holders)]
        if next((place["retries"] for place in places if place and "retries" in place), None) is None:
            mapped.kwargs.update({"retries": _default(), _NOT_GIVEN: True})
        return mapped


def _default() -> int:
    return max(DEFAULT_RETRIES, conf.getint("core", "default_task_retries", fallback=0))
