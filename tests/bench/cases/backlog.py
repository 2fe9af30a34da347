import time
from collections.abc import Iterator

import yaml

from harness import CHECKOUT, Config
from harness.generator import directory
from harness.journal import Journal
from harness.relay import Relay
from harness.storages import Postgresql

from ..lab import Lab
from ..meters import peak_megabytes
from ..results import Row

PARTITIONS = 256
ENTRIES = 1000
VARIANTS = 64
SIZE_SETTINGS = ("batch_size", "message.max.bytes", "fetch.")


def backlog(lab: Lab) -> Iterator[Row]:
    """peak memory with 256 partitions of highly compressed directories and a stalled PostgreSQL"""
    variants = [directory(ENTRIES, variant) for variant in range(VARIANTS)]
    each = max(1, lab.options.objects // 10 // PARTITIONS)
    journal = Journal(lab.servers, PARTITIONS, "kafka", **{"compression.type": "zstd", "linger.ms": 100})
    peaks: dict[str, dict[str, float]] = {}
    for figure, more in (("peak_mb", each), ("tenfold_backlog_peak_mb", 9 * each)):
        for partition in range(PARTITIONS):
            journal.publish((variants[(partition + n) % VARIANTS] for n in range(more)), partition=partition)
        for label, settings in _settings().items():
            peaks.setdefault(label, {})[figure] = _peak(lab, journal, settings)
    return (Row("postgresql", label, figures) for label, figures in peaks.items())


def _settings() -> dict[str, Config]:
    """The defaults, and each different way in which the deployed files size batches and fetches."""
    found: dict[str, Config] = {"defaults": {}}
    for file in sorted((CHECKOUT / "tests/deployed-configs").glob("*.yml")):
        client = yaml.safe_load(file.read_text())["journal_client"]
        settings = {key: value for key, value in client.items() if key.startswith(SIZE_SETTINGS)}
        if settings not in found.values():
            found[file.stem] = settings
    return found


def _peak(lab: Lab, journal: Journal, settings: Config) -> float:
    with Postgresql(lab.servers) as database, Relay(database.port) as relay:
        config = lab.config(journal, database, relay.port, on_eof=None, **settings)
        worker = lab.ours.start(config)
        # Any sooner, and the worker would wait at its first check of the storage and fetch nothing.
        worker.wait_until(lambda: journal.members(config["journal_client"]["group_id"]), "its partitions")
        relay.stall()
        time.sleep(lab.options.seconds)
        if not (peak := peak_megabytes(worker)):
            raise RuntimeError(f"the worker ended during the stall:\n{worker.output}")
        worker.kill()
        return peak
