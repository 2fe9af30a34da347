"""The golden vectors: invented messages, each with the verdict that it must get."""

import json
from dataclasses import dataclass

from . import CHECKOUT
from .messages import Message

# The reference drops this revision's headers and then finds its id wrong. We keep them.
VALID_FOR_US = {"revision/legacy_headers_in_metadata"}


@dataclass(frozen=True)
class Vector:
    name: str
    message: Message
    expect: str
    """valid, mismatched_id, invalid, undecodable or tombstone"""
    computed_id: bytes | None
    reference: str | None
    """accepts, reports or `crashes: <exception>`"""

    @property
    def is_quirk(self) -> bool:
        """Valid only by an accident of Python: we may accept or refuse it."""
        return "/quirk_" in self.name


def _unhex(text: str | None) -> bytes | None:
    return None if text is None else bytes.fromhex(text)


def vectors() -> list[Vector]:
    with open(CHECKOUT / "tests/vectors/messages.jsonl") as lines:
        return [
            Vector(
                name=row["name"],
                message=Message(row["object_type"], _unhex(row["value_hex"]), _unhex(row["key_hex"])),
                expect="valid" if row["name"] in VALID_FOR_US else row["expect"],
                computed_id=_unhex(row["id_hex"]),
                reference=row["reference"],
            )
            for row in map(json.loads, lines)
        ]
