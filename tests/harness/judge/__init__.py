"""The judge of every write: the reference reads the object back, and it must be what was sent."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from swh.model.model import BaseModel

from ..messages import Fields, Item, as_object, type_of
from .reading import read
from .schemas import PERSON_FIELDS, Schema, identity, kept

__all__ = ["Schema", "differences"]


def differences(reference: Any, schema: Schema, items: Iterable[Item]) -> list[str]:
    """Where several of `items` compete for one row, any of them may be the one that is stored."""
    sent = [(obj, kept(obj, schema)) for obj in map(as_object, items)]
    rivals = defaultdict(list)
    for obj, fields in sent:
        rivals[identity(type_of(obj), fields, schema)].append(fields)
    persons = _persons(fields for _, fields in sent) if schema is Schema.POSTGRESQL else {}

    lines = []
    for obj, fields in sent:
        key = identity(type_of(obj), fields, schema)
        try:
            found = _read_back(reference, schema, obj, key)
        except Exception as error:
            lines.append(f"{key}: the reference fails to read it: {error!r}")
            continue
        if not found:
            lines.append(f"{key}: missing")
        elif len(found) > 1:
            lines.append(f"{key}: stored {len(found)} times")
        elif all(_mismatches(rival, found[0], persons) for rival in rivals[key]):
            lines.append(f"{key}: {'; '.join(_mismatches(fields, found[0], persons))}")
    return lines


def _read_back(reference: Any, schema: Schema, obj: BaseModel, key: tuple[Any, ...]) -> list[Fields]:
    candidates = (kept(found, schema) for found in read(reference, obj) if found)
    return [fields for fields in candidates if identity(type_of(obj), fields, schema) == key]


def _persons(objects: Iterable[Fields]) -> dict[bytes, list[Fields]]:
    """PostgreSQL has one row per full name, with the name and email of whichever object came first."""
    persons = defaultdict(list)
    for fields in objects:
        for person in filter(None, map(fields.get, PERSON_FIELDS)):
            persons[person["fullname"]].append(person)
    return persons


def _mismatches(sent: Fields, stored: Fields, persons: dict[bytes, list[Fields]]) -> list[str]:
    def same(name: str) -> bool:
        value = sent.get(name)
        if name in PERSON_FIELDS and value and persons:
            return stored.get(name) in persons[value["fullname"]]
        if name == "type" and value is None:  # a status then takes its visit's
            return stored.get(name) is not None
        return bool(stored.get(name) == value)

    return [
        f"{name} is {stored.get(name)!r:.300}, not {sent.get(name)!r:.300}"
        for name in sorted(sent.keys() | stored.keys())
        if not same(name)
    ]
