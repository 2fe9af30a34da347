"""Journal messages, in the form that the reference's writer gives them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

from swh.journal.serializers import kafka_to_value, key_to_kafka, value_to_kafka
from swh.model.model import BaseModel, ModelObjectType
from swh.storage.replay import OBJECT_CONVERTERS

OBJECT_TYPES = (
    "origin",
    "origin_visit",
    "origin_visit_status",
    "content",
    "skipped_content",
    "directory",
    "revision",
    "release",
    "snapshot",
    "metadata_authority",
    "metadata_fetcher",
    "raw_extrinsic_metadata",
    "extid",
)
HASHES = ("sha1", "sha1_git", "sha256", "blake2s256")

# The other types are keyed by their id.
KEY_FIELDS = {
    "origin": ("url",),
    "origin_visit": ("origin", "date"),
    "origin_visit_status": ("origin", "visit", "date"),
    "content": HASHES,
    "skipped_content": HASHES,
    "metadata_authority": ("type", "url"),
    "metadata_fetcher": ("name", "version"),
}

Fields = dict[str, Any]


@dataclass(frozen=True)
class Message:
    object_type: str
    value: bytes | None
    """None is a tombstone."""
    key: bytes | None = None

    @classmethod
    def from_fields(cls, object_type: str, fields: Fields) -> Self:
        """Checks nothing, so it is fast and can make bad messages too."""
        key: Any = fields.get("id")
        if names := KEY_FIELDS.get(object_type):
            key = {
                name: str(fields.get(name)) if name in ("date", "visit") else fields.get(name)
                for name in names
            }
        return cls(object_type, value_to_kafka(fields), key_to_kafka(key))

    @classmethod
    def from_object(cls, obj: BaseModel) -> Self:
        fields = obj.to_dict()
        fields.pop("data", None)
        return cls.from_fields(type_of(obj), fields)

    def fields(self) -> Fields:
        if self.value is None:
            raise ValueError("a tombstone has no fields")
        fields: Fields = kafka_to_value(self.value)
        return fields

    def to_object(self) -> BaseModel:
        """The reference's reading. Of the `metadata` that replay drops, a revision's old headers are kept."""
        fields = self.fields()
        if self.object_type in ("revision", "origin_visit_status"):
            metadata = fields.pop("metadata", None)
            if (
                self.object_type == "revision"
                and isinstance(metadata, dict)
                and not fields.get("extra_headers")
            ):
                fields["extra_headers"] = metadata.get("extra_headers", ())
        obj: BaseModel = OBJECT_CONVERTERS[ModelObjectType(self.object_type)](fields)
        return obj


Item = Message | BaseModel
"""Wherever the harness takes objects, it takes them in either form."""


def type_of(obj: BaseModel) -> str:
    return str(obj.object_type)


def as_message(item: Item) -> Message:
    return item if isinstance(item, Message) else Message.from_object(item)


def as_object(item: Item) -> BaseModel:
    return item.to_object() if isinstance(item, Message) else item


def of_type(messages: Iterable[Message], *object_types: str) -> list[Message]:
    return [message for message in messages if message.object_type in object_types]
