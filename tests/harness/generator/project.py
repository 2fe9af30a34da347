"""One origin, and all that its visits add to the archive."""

import datetime
import itertools
import json
import random
from collections.abc import Iterator

from swh.model import model, swhids

from ..messages import Fields, Message
from . import words
from .tree import EXECUTABLE, FILE, SUBMODULE, Folder, git_id

AUTHORITIES = [
    model.MetadataAuthority(type=kind, url=f"https://{kind.value.replace('_', '-')}.example.org/")
    for kind in model.MetadataAuthorityType
]
FETCHERS = [model.MetadataFetcher(name="example-loader", version=version) for version in ("1.0", "2.1")]
OFFSETS = (b"+0000", b"+0100", b"+0200", b"-0500", b"-0800", b"+0530", b"+0900")
HASH_SIZES = {"sha1": 20, "sha1_git": 20, "sha256": 32, "blake2s256": 32}
YEAR_2010 = 1_262_304_000
FILES_PER_FOLDER = 12
MAX_DEPTH = 4


def provenance() -> Iterator[Message]:
    return map(Message.from_object, (*AUTHORITIES, *FETCHERS))


class Project:
    def __init__(self, chance: random.Random, label: str, files: int) -> None:
        self._chance = chance
        self._size = files
        self._url = f"https://forge.example.org/{words.name(chance)}/{label}"
        self._people = [words.person(chance) for _ in range(2 + files // 8)]
        self._clock = YEAR_2010 + chance.randrange(300_000_000)
        self._root = Folder()
        self._folders = [self._root]
        self._files: dict[tuple[Folder, bytes], int] = {}
        self._paths: list[tuple[Folder, bytes]] = []
        self._commits: list[bytes] = []
        self._branches: dict[bytes, model.SnapshotBranch | None] = {}

    def history(self) -> Iterator[Message]:
        yield Message.from_object(model.Origin(url=self._url))
        for _ in range(self._size):
            yield self._write(*self._new_file())
        if self._chance.random() < 0.1:
            self._root.put(b"vendor", SUBMODULE, self._chance.randbytes(20))
        yield from self._commit()
        for visit in itertools.count(1):
            yield from self._visit(visit)
            if len(self._commits) > 2 * self._size:
                return
            for _ in range(self._chance.randint(10, 20 + self._size // 2)):
                yield from self._edit()
                yield from self._commit()

    def _now(self) -> datetime.datetime:
        self._clock += 1
        second = datetime.datetime.fromtimestamp(self._clock, datetime.UTC)
        return second.replace(microsecond=self._chance.randrange(1_000_000))

    def _new_file(self) -> tuple[Folder, bytes]:
        chance = self._chance
        folder = chance.choice(self._folders)
        if folder.depth < MAX_DEPTH and chance.random() < 1 / FILES_PER_FOLDER:
            folder = Folder(f"{words.name(chance)}{len(self._folders)}".encode(), folder)
            self._folders.append(folder)
        path = (folder, words.file_name(chance))
        self._files[path] = EXECUTABLE if chance.random() < 0.03 else FILE
        self._paths.append(path)
        return path

    def _hashes(self) -> Fields:
        return {name: self._chance.randbytes(size) for name, size in HASH_SIZES.items()}

    def _write(self, folder: Folder, name: bytes) -> Message:
        fields = self._hashes()
        folder.put(name, self._files[folder, name], fields["sha1_git"])
        fields |= {
            "length": int(self._chance.lognormvariate(8, 1.5)),
            "status": "visible",
            "ctime": self._now(),
        }
        return Message.from_fields("content", fields)

    def _edit(self) -> Iterator[Message]:
        for _ in range(self._chance.choice((1, 1, 1, 2, 2, 3, 5))):
            is_new = self._chance.random() < 0.1
            yield self._write(*(self._new_file() if is_new else self._chance.choice(self._paths)))

    def _date(self) -> Fields:
        timestamp = {"seconds": self._clock, "microseconds": 0}
        return {"timestamp": timestamp, "offset_bytes": self._chance.choice(OFFSETS)}

    def _commit(self) -> Iterator[Message]:
        yield from self._root.commit()
        chance = self._chance
        self._clock += chance.randrange(60, 200_000)
        author, date, message = chance.choice(self._people), self._date(), words.commit_message(chance)
        committer = author if chance.random() < 0.7 else self._people[0]
        parents = self._commits[-1:]
        if len(self._commits) > 5 and chance.random() < 0.15:
            parents.append(self._commits[-chance.randint(2, 5)])
        extra = [(b"gpgsig", chance.randbytes(200).hex().encode())] if chance.random() < 0.1 else []

        when = b" %d %s" % (self._clock, date["offset_bytes"])
        headers = [
            (b"tree", self._root.id.hex().encode()),
            *((b"parent", parent.hex().encode()) for parent in parents),
            (b"author", author["fullname"] + when),
            (b"committer", committer["fullname"] + when),
            *extra,
        ]
        body = b"".join(b"%s %s\n" % header for header in headers) + b"\n" + message
        self._commits.append(git_id(b"commit", body))
        fields = {
            "message": message,
            "author": author,
            "committer": committer,
            "date": date,
            "committer_date": date,
            "type": "git",
            "directory": self._root.id,
            "synthetic": False,
            "metadata": None,
            "parents": parents,
            "id": self._commits[-1],
            "extra_headers": extra,
        }
        yield Message.from_fields("revision", fields)

    def _visit(self, number: int) -> Iterator[Message]:
        started = self._now()
        release = self._release(number)
        snapshot = self._snapshot(release)
        head = swhids.CoreSWHID(object_type=swhids.ObjectType.REVISION, object_id=self._commits[-1])
        visit: Fields = {"origin": self._url, "visit": number, "type": "git"}
        objects: list[model.BaseModel] = [
            model.OriginVisit(date=started, **visit),
            model.OriginVisitStatus(date=started, status="created", snapshot=None, **visit),
            release,
            snapshot,
            model.ExtID(
                extid_type="hg-nodeid", extid=self._chance.randbytes(20), target=head, extid_version=1
            ),
            self._metadata(number, snapshot, head),
            model.OriginVisitStatus(date=self._now(), status="full", snapshot=snapshot.id, **visit),
        ]
        if number == 1:
            objects.append(
                model.SkippedContent(
                    **self._hashes(), length=1 << 31, status="absent", reason="Content too large"
                )
            )
        return map(Message.from_object, objects)

    def _release(self, number: int) -> model.Release:
        return model.Release(
            name=b"v%d.%d" % divmod(number, 10),
            message=words.commit_message(self._chance),
            target=self._commits[-1],
            target_type=model.ReleaseTargetType.REVISION,
            synthetic=False,
            author=model.Person.from_dict(self._people[0]),
            date=model.TimestampWithTimezone.from_dict(self._date()),
        )

    def _snapshot(self, release: model.Release) -> model.Snapshot:
        kind = model.SnapshotTargetType
        self._branches |= {
            b"HEAD": model.SnapshotBranch(target=b"refs/heads/main", target_type=kind.ALIAS),
            b"refs/heads/main": model.SnapshotBranch(target=self._commits[-1], target_type=kind.REVISION),
            b"refs/tags/" + release.name: model.SnapshotBranch(target=release.id, target_type=kind.RELEASE),
        }
        return model.Snapshot(branches=dict(self._branches))

    def _metadata(self, visit: int, snapshot: model.Snapshot, head: swhids.CoreSWHID) -> model.BaseModel:
        description = {"description": words.name(self._chance), "stars": self._chance.randrange(5000)}
        return model.RawExtrinsicMetadata(
            target=head.to_extended(),
            discovery_date=self._now(),
            authority=self._chance.choice(AUTHORITIES),
            fetcher=self._chance.choice(FETCHERS),
            format="example-json",
            metadata=json.dumps(description).encode(),
            origin=self._url,
            visit=visit,
            snapshot=snapshot.swhid(),
        )
