"""tests/formats has the values that releases wrote. These are the rules that keep them."""

from collections import namedtuple
from dataclasses import replace
from typing import get_type_hints

import pytest

from airflow_provider_xws.core.model.barrier import Filter
from airflow_provider_xws.core.model.errors import NewerFormatError
from airflow_provider_xws.core.stored import codec, hashes, keys
from airflow_provider_xws.core.stored.records import State
from tests.core.timeline import barrier_of


@pytest.mark.parametrize("kind", codec.FIELDS, ids=lambda kind: kind.__name__)
def test_each_field_of_a_stored_type_has_its_place(kind):
    assert set(codec.FIELDS[kind]) == get_type_hints(kind).keys()


def test_a_new_filter_option_changes_a_hash_only_where_it_is_set(monkeypatch):
    barrier = barrier_of("AB")
    later = namedtuple("Filter", [*Filter._fields, "new"], defaults=[*Filter._field_defaults.values(), None])

    def hashes_of(**option):
        targets = tuple(replace(target, filter=later(*target.filter, **option)) for target in barrier.targets)
        changed = keys.located(replace(barrier, targets=targets), {})
        return hashes.fingerprint(changed), hashes.window_id(changed)

    before = hashes.fingerprint(barrier), hashes.window_id(barrier)
    monkeypatch.setattr(keys, "Filter", later)
    assert hashes_of() == before
    assert not set(hashes_of(new=5)) & set(before)


def test_a_newer_format_is_refused_by_name():
    with pytest.raises(NewerFormatError, match="has format 5, and this release reads up to 4"):
        codec.decode(State, {"format": 5})
