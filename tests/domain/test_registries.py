"""Nothing that the domain declares is missing from the lists that the store reads."""

from importlib import import_module
from pkgutil import walk_packages

import minutebook.domain
from minutebook.domain.aggregate import Aggregate
from minutebook.domain.aggregate_types import AGGREGATES
from minutebook.domain.event_types import EVENT_TYPES
from minutebook.domain.events import Facts


def subclasses_of(base):
    modules = walk_packages(minutebook.domain.__path__, "minutebook.domain.")
    found = [it for module in modules for it in vars(import_module(module.name)).values()]
    return {it for it in found if isinstance(it, type) and issubclass(it, base)} - {base}


def test_every_event_class_is_registered_under_a_type_of_its_own():
    assert {it for it in subclasses_of(Facts) if hasattr(it, "type")} == {*EVENT_TYPES.values()}


def test_every_aggregate_is_registered_with_a_shape_of_its_own():
    assert subclasses_of(Aggregate) == {*AGGREGATES}
    assert len({kind.shape for kind in AGGREGATES}) == len(AGGREGATES)
