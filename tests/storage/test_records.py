import json
from typing import NamedTuple

import pytest

import rqr_jax.inference.traced.posterior
import rqr_jax.loading  # noqa: F401  These two import every class that can be saved.
from rqr_jax.storage import archive, records
from rqr_jax.storage.migrations import FORMAT_VERSION
from tests.fixtures.stored import FIXTURES


@pytest.fixture
def own_registry():
    classes = dict(records.CLASSES)
    yield
    for tag in records.CLASSES.keys() - classes:
        del records.TAGS[records.CLASSES.pop(tag)]


def test_the_tags_and_fields_are_those_of_the_format():
    """If this fails, the format has changed. A released version needs a new number and a migration."""
    found = {tag: sorted(records.field_names(cls)) for tag, cls in records.CLASSES.items()}
    assert {"version": FORMAT_VERSION, "records": found} == json.loads((FIXTURES / "records.json").read_text())


def test_a_file_opens_after_its_class_is_renamed(own_registry, tmp_path):
    @records.storable("point")
    class Before(NamedTuple):
        x: float
        y: float

    archive.write(tmp_path / "file", Before(x=1.0, y=2.0))
    assert b"Before" not in (tmp_path / "file").read_bytes()
    del records.TAGS[records.CLASSES.pop("point")]

    @records.storable("point")
    class After(NamedTuple):
        y: float
        x: float

    assert archive.read(tmp_path / "file")._asdict() == After(x=1.0, y=2.0)._asdict()


def test_a_tag_that_is_taken_is_refused():
    class Other(NamedTuple):
        below: float

    with pytest.raises(ValueError, match=r"Other cannot have the tag 'calibration', which is that of .*Calibration"):
        records.storable("calibration")(Other)


def test_a_record_with_no_tag_is_refused_and_not_saved_as_a_plain_tuple(tmp_path):
    class Untagged(NamedTuple):
        x: float

    with pytest.raises(TypeError, match="Untagged cannot be saved"):
        archive.write(tmp_path / "file", (Untagged(x=1.0),))
    assert not list(tmp_path.iterdir())
