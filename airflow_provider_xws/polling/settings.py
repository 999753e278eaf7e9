"""What an installation can set, and where its measurements go."""

from typing import Annotated, Literal, Protocol

from pydantic import Field

from airflow_provider_xws.core.arguments.values import Arguments, PositiveSeconds, Seconds, choice
from airflow_provider_xws.core.times import SECOND


class Settings(Arguments):
    error_grace_seconds: Seconds = 900
    stuck_after_seconds: PositiveSeconds = 86400
    rate_limit_share: float = Field(default=0.5, gt=0, le=1)
    fast_checks_per_second: float = Field(default=5, ge=0)
    probes_per_second: float = Field(default=0.6, gt=0)
    sweep: Annotated[Literal["auto", "always", "never"], choice("auto", "always", "never")] = "auto"

    @property
    def error_grace_ms(self) -> int:
        return round(self.error_grace_seconds * SECOND)


class Meter(Protocol):
    def count(self, name: str) -> None: ...

    def gauge(self, name: str, value: float) -> None: ...

    def barrier_gauge(self, name: str, value: float, barrier: str) -> None: ...

    def timing(self, name: str, milliseconds: float) -> None: ...


class NoMeter:
    def count(self, name: str) -> None:
        pass

    def gauge(self, name: str, value: float) -> None:
        pass

    def barrier_gauge(self, name: str, value: float, barrier: str) -> None:
        pass

    def timing(self, name: str, milliseconds: float) -> None:
        pass
