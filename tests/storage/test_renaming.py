"""A stored class can be renamed, or change its form, and its saved files still load."""

from dataclasses import dataclass

import pytest

from ensemble_core import save
from ensemble_core.kit import InputError, Migration, migrate_from, storable
from ensemble_core.runtime.storable import MIGRATIONS
from ensemble_core.storage.model_file import load_as
from support.model_files import edit_document


@pytest.fixture
def path(tmp_path):
    @storable(name="interval")
    @dataclass
    class Span:
        lo: float
        hi: float

    save(Span(1.0, 3.0), tmp_path / "file")
    return tmp_path / "file"


def test_renaming_a_class_and_a_field_does_not_touch_the_file(path, tmp_path):
    @storable(name="interval", fields={"low": "lo"})
    @dataclass
    class Interval:
        low: float
        hi: float

    assert load_as(Interval, path) == Interval(1.0, 3.0)
    save(Interval(1.0, 3.0), tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == path.read_bytes()


def test_a_migration_applies_to_older_files_only_and_its_result_is_checked(path, request):
    @storable(name="interval")
    @dataclass
    class Interval:
        lo: float
        hi: float

        def check(self):
            if self.hi > 10:
                raise InputError("It is too wide.")

    name = f"{__name__.partition('.')[0]}:interval"
    request.addfinalizer(lambda: MIGRATIONS.pop((1, name)))
    migrate_from(1, {name: Migration(name, lambda old: old | {"hi": old["lo"] + old["hi"]})})
    assert load_as(Interval, path) == Interval(1.0, 3.0)
    edit_document(path, lambda document: None, version=1)
    assert load_as(Interval, path) == Interval(1.0, 4.0)
    migrate_from(1, {name: Migration(name, lambda old: old | {"hi": 99.0})})
    with pytest.raises(InputError, match="too wide"):
        load_as(Interval, path)
