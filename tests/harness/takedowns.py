"""The archive's side of a takedown, made by the reference's own writer, and a mirror that has a register."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from swh.journal.serializers import key_to_kafka, value_to_kafka
from swh.journal.writer.kafka import KafkaJournalWriter
from swh.model import model
from swh.model.swhids import ExtendedSWHID

from . import Config
from .failures import Redis
from .journal import Journal
from .messages import Item, Message, as_object, type_of
from .process import Process
from .waiting import wait_until
from .workers import Workers

NOTIFICATIONS = "removal_notification"
PARTS = (model.OriginVisit, model.OriginVisitStatus, model.ExtID)


def owner(item: Item) -> str | None:
    """The SWHID whose removal takes the object along."""
    obj: Any = as_object(item)
    if isinstance(obj, model.OriginVisit | model.OriginVisitStatus):
        return str(model.Origin(obj.origin).swhid())
    if isinstance(obj, model.ExtID):
        return str(obj.target)
    swhid = obj.swhid() if hasattr(obj, "swhid") else None
    return str(swhid) if swhid else None


def swhids(items: Iterable[Item]) -> set[str]:
    """Of those that have their own."""
    return {name for item in items if not isinstance(as_object(item), PARTS) and (name := owner(item))}


def split(items: Sequence[Item], names: Iterable[str]) -> tuple[list[Item], list[Item]]:
    """Those that go with the SWHIDs, and the others."""
    wanted = set(names)
    return [it for it in items if owner(it) in wanted], [it for it in items if owner(it) not in wanted]


def withdraw(journal: Journal, items: Iterable[Item]) -> None:
    journal.create(["revision", "release"], privileged=True)
    writer = KafkaJournalWriter(journal.broker.split(","), journal.prefix, "takedown", lambda _, it: it)
    for obj in map(as_object, items):
        writer.delete(type_of(obj), [obj.unique_key()])
    writer.flush()


def notification(identifier: str, removed: Iterable[str], reason: str | None = None) -> Message:
    names = [str(ExtendedSWHID.from_string(name)) for name in sorted(removed)]
    fields = {
        "removal_identifier": identifier,
        "reason": reason,
        "requested": names[:1],
        "removed_objects": names,
    }
    return Message(NOTIFICATIONS, value_to_kafka(fields), key_to_kafka(identifier.encode()))


def takedown_counts(replay: Workers, config: Config) -> tuple[int, int]:
    """Undecided, and removed but stored. `status` counts for only a moment, and goes on at its next call."""

    def complete() -> tuple[int, int] | None:
        report = json.loads(replay.run(config, "status", "--json").stdout)["takedowns"]
        is_known = report["complete"] and not report["error"]
        return (report["undecided"], report["removed_but_stored"]) if is_known else None

    return wait_until(complete, "a complete count of the takedowns")


class Mirror:
    """One config, whose register and failure records share a database."""

    def __init__(
        self, replay: Workers, storage: Config, journal: Journal, redis: Redis, **takedowns: Any
    ) -> None:
        reporter = redis.reporter()
        self.replay = replay
        self.journal = journal
        self.config: Config = {
            "storage": storage,
            "journal_client": journal.client(),
            "replayer": reporter | {"takedowns": reporter["error_reporter"] | takedowns},
        }
        self._groups = 0

    def run(self, *args: str | Path, **options: Any) -> Process:
        return self.replay.run(self.config, *args, **options)

    def takedowns(self, *args: str | Path, **options: Any) -> Any:
        return json.loads(self.run("takedowns", "--json", *args, **options).stdout)

    def listed(self, *args: str) -> dict[str, dict[str, Any]]:
        groups = self.takedowns("list", *args)["removals"]
        return {
            it["name"]: it | {"removal": group["identifier"]} for group in groups for it in group["objects"]
        }

    def remove(self, *names: str, save: str = "saved") -> Any:
        return self.takedowns("remove", *names, "--save", save, "--yes")

    def counts(self) -> tuple[int, int]:
        return takedown_counts(self.replay, self.config)

    def in_new_group(self, **settings: Any) -> Config:
        self._groups += 1
        client = self.journal.client(group_id=f"{self.journal.group}.{self._groups}", **settings)
        return self.config | {"journal_client": client}
