"""What each of the archive's schemas keeps of an object, and what makes two objects one row."""

import datetime
from enum import Enum
from typing import Any

from swh.model.model import BaseModel, Person

from ..messages import HASHES, KEY_FIELDS, Fields, type_of


class Schema(Enum):
    POSTGRESQL = "postgresql"
    CASSANDRA = "cassandra"


PERSON_FIELDS = ("author", "committer")
CONTEXT_FIELDS = ("origin", "visit", "snapshot", "release", "revision", "path", "directory")
EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)

DROPPED = {
    "content": ("data",),
    "skipped_content": ("ctime",),  # replaced by the time of writing
    "revision": ("metadata",),
    "release": ("metadata",),
    "origin_visit_status": ("metadata",),
    "metadata_authority": ("metadata",),
    "metadata_fetcher": ("metadata",),
    "raw_extrinsic_metadata": ("id",),  # the reader computes these two ids from what is kept
    "extid": ("id", "payload", "payload_type"),
}

IDENTITY_FIELDS = KEY_FIELDS | {
    "origin_visit": ("origin", "visit"),
    "raw_extrinsic_metadata": ("target", "discovery_date", "authority", "fetcher", "format", *CONTEXT_FIELDS),
    "extid": ("extid_type", "extid", "extid_version", "target"),
}


def identity(object_type: str, fields: Fields, schema: Schema) -> tuple[Any, ...]:
    names = IDENTITY_FIELDS.get(object_type, ("id",))
    if object_type == "skipped_content" and schema is Schema.POSTGRESQL:
        names = HASHES[:3]
    return (object_type, *(_printable(fields.get(name)) for name in names))


def _printable(value: Any) -> str:
    return value.hex() if isinstance(value, bytes) else str(value)


def kept(obj: BaseModel, schema: Schema) -> Fields:
    """Fields, as the model's own equality overlooks some, such as a person's email."""
    object_type = type_of(obj)
    fields = {
        name: value for name, value in obj.to_dict().items() if name not in DROPPED.get(object_type, ())
    }
    for name, value in fields.items():
        if isinstance(value, datetime.datetime):
            value = value.astimezone(datetime.UTC)
            fields[name] = _to_milliseconds(value) if schema is Schema.CASSANDRA else value

    if object_type == "directory":
        fields["entries"] = sorted(fields["entries"], key=lambda entry: entry["name"])
    elif object_type == "raw_extrinsic_metadata":
        for name in ("authority", "fetcher"):
            fields[name].pop("metadata", None)
        if schema is Schema.CASSANDRA:  # it cannot tell empty context from none
            fields = {name: value for name, value in fields.items() if value or name not in CONTEXT_FIELDS}
    elif schema is Schema.POSTGRESQL:
        if object_type == "skipped_content":  # stored, but no reader returns it
            fields.pop("origin", None)
        for name in PERSON_FIELDS:
            person = fields.get(name)
            if person and person["name"] is None and person["email"] is None:
                fields[name] = Person.from_fullname(person["fullname"]).to_dict()
    return fields


def _to_milliseconds(date: datetime.datetime) -> datetime.datetime:
    """Rounds toward 1970."""
    excess = abs(date - EPOCH) % datetime.timedelta(milliseconds=1)
    return date - excess if date > EPOCH else date + excess
