"""A working tree, which gives a directory for each folder that changed. The model would be too slow here."""

import hashlib
from collections.abc import Iterable, Iterator
from typing import Self

from ..messages import Fields, Message

FILE, EXECUTABLE, FOLDER, SUBMODULE = 0o100644, 0o100755, 0o40000, 0o160000
ENTRY_TYPES = {FOLDER: "dir", SUBMODULE: "rev"}


def git_id(kind: bytes, body: bytes) -> bytes:
    return hashlib.sha1(b"%s %d\0%s" % (kind, len(body), body)).digest()


def entry(name: bytes, perms: int, target: bytes) -> Fields:
    return {"name": name, "type": ENTRY_TYPES.get(perms, "file"), "target": target, "perms": perms}


def directory_fields(entries: Iterable[Fields]) -> Fields:
    ordered = sorted(entries, key=lambda it: it["name"] + b"/" * (it["perms"] == FOLDER))
    body = b"".join([b"%o %s\0%s" % (it["perms"], it["name"], it["target"]) for it in ordered])
    return {"entries": ordered, "id": git_id(b"tree", body)}


def directory(size: int, variant: int = 0) -> Message:
    """A directory of `size` files. Variants differ in one entry, so they compress very well together."""
    targets = (hashlib.sha1(b"%d %d" % (n, 0 if n else variant)).digest() for n in range(size))
    entries = (entry(b"file-%07d" % n, FILE, target) for n, target in enumerate(targets))
    return Message.from_fields("directory", directory_fields(entries))


class Folder:
    def __init__(self, name: bytes = b"", parent: Self | None = None) -> None:
        self.id = b""
        self.depth: int = parent.depth + 1 if parent else 0
        self._name = name
        self._parent = parent
        self._entries: dict[bytes, Fields] = {}
        self._changed_children: dict[bytes, Self] = {}

    def put(self, name: bytes, perms: int, target: bytes) -> None:
        self._entries[name] = entry(name, perms, target)
        folder = self
        while folder._parent:
            folder._parent._changed_children[folder._name] = folder
            folder = folder._parent

    def commit(self) -> Iterator[Message]:
        """The directories that changed, deepest first. Afterwards `id` is this folder's."""
        for name, child in self._changed_children.items():
            yield from child.commit()
            self._entries[name] = entry(name, FOLDER, child.id)
        self._changed_children.clear()
        fields = directory_fields(self._entries.values())
        self.id = fields["id"]
        yield Message.from_fields("directory", fields)
