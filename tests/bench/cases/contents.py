import os
import time
import uuid
from collections.abc import Iterator, Sequence

from swh.model.model import Content

from harness.journal import Journal
from harness.objstorages import names
from harness.objstorages.local import Pathslicing
from harness.workers import Workers

from ..far_source import FarSource
from ..lab import Lab
from ..meters import watch
from ..results import Figures, Row, median, ratio

BACKEND = "pathslicing"
OBJECTS_PER_BLOCK = 50
"""The default of `--objects` gives a file of 2 GB."""


def contents(lab: Lab) -> Iterator[Row]:
    """a tenth of --objects in files, 30 ms away, into pathslicing; with one of 2 GB; and ten times as many"""
    objects, repeats = lab.options.objects, range(lab.options.repeats)
    with FarSource(lab.options.seed) as source, Workers.reference(lab.ours.folder, "objstorage") as reference:

        def measure(label: str, program: Workers, files: Sequence[Content], runs: range) -> Row:
            journal = Journal(lab.servers, lab.options.partitions)
            journal.publish(files)
            flags = ["contents"] if program is lab.ours else ["--concurrency", "16", "--check-src-hashes"]
            return median(BACKEND, label, [_copy(program, flags, source, journal, files) for _ in runs])

        files = [source.add_file() for _ in range(objects // 10)]
        yield (ours := measure("replay", lab.ours, files, repeats))
        if lab.options.reference:
            theirs = measure("reference", reference, files, repeats)
            yield from (theirs, ratio(theirs, ours))
        large = source.add_large_file(objects // OBJECTS_PER_BLOCK)
        yield measure("with a large file", lab.ours, [large, *files], range(1))
        files += [source.add_file() for _ in range(objects - len(files))]
        yield measure("ten times the files", lab.ours, files, range(1))


def _copy(
    program: Workers, flags: list[str], source: FarSource, journal: Journal, files: Sequence[Content]
) -> Figures:
    """The batch size is that of the archive's own guide for mirrors."""
    with Pathslicing() as folder:
        config = {
            "objstorage": {"cls": "http", "url": source.url, "compression": "gzip"},
            "objstorage_dst": folder.config(),
            "journal_client": journal.client(group_id=uuid.uuid4().hex, on_eof=None, batch_size=2000),
        }
        os.sync()  # so that no run pays for the one before
        started = time.monotonic()
        figures = watch([program.start(config, *flags, "-n", str(len(files)))], started)
        if folder.names() != names(files):
            raise RuntimeError("the folder does not hold exactly the journal's files")
        for file in files[1::100]:
            folder.reference.check(file.hashes())
    return figures
