"""What a DAG's schedule is. Airflow has no public way to ask, and each version names the parts differently."""

from typing import Any

_NOT_ON_A_CLOCK = {"ContinuousTimetable", "OnceTimetable", "AssetTriggeredTimetable", "DatasetTriggeredTimetable"}


def part_of(timetable: Any, name: str) -> Any:
    return getattr(timetable, name, None) or getattr(timetable, f"_{name}", None)


def timetable_of(dag: Any) -> Any:
    """Of a schedule on assets and a time, the one for the time."""
    return part_of(dag.timetable, "timetable") or dag.timetable


def is_on_a_clock(dag: Any) -> bool:
    timetable = timetable_of(dag)
    kinds = {kind.__name__ for kind in type(timetable).__mro__}
    return bool(timetable.can_be_scheduled) and kinds.isdisjoint(_NOT_ON_A_CLOCK)


def is_continuous(dag: Any) -> bool:
    return type(dag.timetable).__name__ == "ContinuousTimetable"


def scheduling_uris(dag: Any) -> list[str]:
    """Of the assets that the DAG is scheduled on."""
    return [str(getattr(asset, "uri", "")) for asset, _ in scheduling_assets(dag)]


def is_scheduled_with_others(dag: Any, asset_name: str) -> bool:
    """Whether the DAG waits for this asset and for another, as with a list or `&`."""
    return any(joined and getattr(asset, "name", None) == asset_name for asset, joined in scheduling_assets(dag))


def scheduling_assets(dag: Any) -> list[tuple[Any, bool]]:
    def leaves(condition: Any, joined: bool) -> list[tuple[Any, bool]]:
        if (parts := getattr(condition, "objects", None)) is None:
            return [(condition, joined)]
        joined = joined or (len(parts) > 1 and type(condition).__name__ == "AssetAll")
        return [leaf for part in parts for leaf in leaves(part, joined)]

    return leaves(getattr(dag.timetable, "asset_condition", None), False)
