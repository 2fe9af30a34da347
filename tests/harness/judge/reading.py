"""How the reference is asked for an object of each type."""

from collections.abc import Iterable
from typing import Any

from swh.model import model
from swh.storage.algos.snapshot import snapshot_get_all_branches

from ..messages import HASHES

ONE_PAGE = 10_000_000


def read(reference: Any, obj: model.BaseModel) -> Iterable[model.BaseModel | None]:
    """What is stored under the object's key, and perhaps its neighbours."""
    found: Iterable[model.BaseModel | None]
    match obj:
        case model.Origin():
            found = reference.origin_get([obj.url])
        case model.OriginVisit():
            before = str((obj.visit or 1) - 1)
            found = reference.origin_visit_get(obj.origin, page_token=before, limit=1).results
        case model.OriginVisitStatus():
            found = reference.origin_visit_status_get(obj.origin, obj.visit, limit=ONE_PAGE).results
        case model.Content():
            found = _content(reference, obj)
        case model.SkippedContent():
            found = _skipped_content(reference, obj)
        case model.Directory():
            found = _directory(reference, obj.id)
        case model.Revision():
            found = reference.revision_get([obj.id])
        case model.Release():
            found = reference.release_get([obj.id])
        case model.Snapshot():
            # PostgreSQL returns the empty snapshot even if nobody stored it.
            missing = list(reference.snapshot_missing([obj.id]))
            found = [] if missing else [snapshot_get_all_branches(reference, obj.id)]
        case model.MetadataAuthority():
            found = [reference.metadata_authority_get(obj.type, obj.url)]
        case model.MetadataFetcher():
            found = [reference.metadata_fetcher_get(obj.name, obj.version)]
        case model.RawExtrinsicMetadata():
            found = reference.raw_extrinsic_metadata_get_by_ids([obj.id])
        case model.ExtID():
            by_target = reference.extid_get_from_target(obj.target.object_type, [obj.target.object_id])
            by_extid = reference.extid_get_from_extid(obj.extid_type, [obj.extid])
            found = [extid for extid in by_extid if extid in by_target]
        case _:
            raise TypeError(f"not an object of the journal: {obj!r}")
    return found


def _content(reference: Any, content: model.Content) -> list[model.Content]:
    """Only what every hash finds, as Cassandra has an index table for each."""
    first, *others = (reference.content_find({name: getattr(content, name)}) for name in HASHES)
    return [found for found in first if all(found in other for other in others)]


def _skipped_content(reference: Any, content: model.SkippedContent) -> list[model.SkippedContent]:
    hashes = {name: getattr(content, name) for name in HASHES}
    known = {name: value for name, value in hashes.items() if value is not None}
    if not known:  # no reader returns such a row, but one tells whether it is there
        return [] if list(reference.skipped_content_missing([hashes])) else [content]
    # Cassandra's reader leaves in the text that stands for a null hash.
    return [
        found.evolve(**{name: None for name in HASHES if getattr(found, name) == b"<null>"})
        for found in reference.skipped_content_find(dict([next(iter(known.items()))]))
    ]


def _directory(reference: Any, directory_id: bytes) -> list[model.Directory]:
    page = reference.directory_get_entries(directory_id, limit=ONE_PAGE)
    if page is None:
        return []
    manifest = reference.directory_get_raw_manifest([directory_id])[directory_id]
    return [model.Directory(id=directory_id, entries=tuple(page.results), raw_manifest=manifest)]
