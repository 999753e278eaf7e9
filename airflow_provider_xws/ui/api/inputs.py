"""What a request may hold. Each field is the command line's option of that name, and any other is refused."""

from pydantic import BaseModel, ConfigDict, Field

from airflow_provider_xws.airflow_io.database.entries import NAME_HELP
from airflow_provider_xws.core.model.order import MAX_REASON_CHARACTERS, Verb

_BARRIER = f"{NAME_HELP[:1].upper()}{NAME_HELP[1:]}; or a pattern, such as close_*"
_PERIOD = "A period's label, such as 2026-12-24"
_GROUP = "A value of group_by"
_MAX_CHARACTERS = 10_000  # more than any name, group or reason


class _Input(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, str_max_length=_MAX_CHARACTERS)


class StatusInput(_Input):
    barrier: str | None = Field(None, description=f"{_BARRIER}. The default is all")


class HistoryInput(_Input):
    model_config = ConfigDict(populate_by_name=True)  # Airflow 3.1's FastAPI passes a query by name, not by alias

    barrier: str = Field(description=_BARRIER)
    period: str | None = Field(None, description=_PERIOD)
    first: str | None = Field(None, alias="from", description="Only from this period on, with no paging")
    last: str | None = Field(None, alias="to", description="Only up to this period, with no paging")
    group: str | None = Field(None, description=_GROUP)
    orders: bool = Field(False, description="List its orders in place of its receipts")
    page: int = Field(1, description="The newest is 1")


class OrderInput(_Input):
    """An order. Nothing is asked, so try it with dry_run first."""

    verb: Verb
    barrier: str = Field(description=_BARRIER)
    reason: str = Field(description=f"Why, in up to {MAX_REASON_CHARACTERS} characters")
    period: str | None = Field(None, description=_PERIOD)
    first: str | None = Field(None, alias="from", description="With `to`, each period from this one")
    last: str | None = Field(None, alias="to", description="Up to this one")
    group: str | None = Field(None, description=_GROUP)
    job: str | None = Field(None, description="For a waiver: the job's name or id")
    conn: str | None = Field(None, description="For a waiver, in place of `job`: each job of this connection")
    slot: str | None = Field(None, description="For a waiver: one slot of the job")
    firing: str | None = Field(None, description="For a drop: the id of a firing that has failed")
    dry_run: bool = Field(False, description="Say what would follow, and store nothing")
