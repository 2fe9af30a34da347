import json
import random
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from harness import Config
from harness.failures import Redis

from ..lab import Lab
from ..results import Figures, Row, median, ratio

ENTRIES = 1_000_000
KINDS = {"cnt": "content", "dir": "directory", "rev": "revision"}


def takedowns(lab: Lab) -> Iterator[Row]:
    """a worker without a takedown register, with an empty one, and with one of a million objects"""
    with ExitStack() as cleanup:
        sections: dict[str, Config] = {"no register": {}}
        for name, entries in (("empty", 0), ("a million", ENTRIES)):
            redis = cleanup.enter_context(Redis("--appendfsync", "always"))
            sections[name] = {"takedowns": redis.reporter()["error_reporter"]}
            export = _write_export(lab.ours.folder / "register.jsonl", entries)
            lab.ours.run({"replayer": sections[name]}, "takedowns", "import", export, timeout=600)
        for backend in lab.real_backends:
            runs: dict[str, list[Figures]] = {name: [] for name in sections}
            for _ in range(lab.options.repeats):
                for name, section in sections.items():
                    runs[name].append(lab.replay_afresh(backend, lab.workload, replayer=section))
            without, *others = (median(backend, name, figures) for name, figures in runs.items())
            yield from (without, *others, *(ratio(row, without) for row in others))


def _write_export(path: Path, entries: int) -> Path:
    """Each object has a tombstone, and every other one is removed."""
    chance = random.Random("the register")  # with the journal's seed, it would name its objects
    facts: list[tuple[str, Config]] = [("register", {"event": "created", "id": "benchmark", "time": 0})]
    for number in range(entries):
        tag = chance.choice(list(KINDS))
        swhid = f"swh:1:{tag}:{chance.randbytes(20).hex()}"
        place = {
            "topic": f"swh.journal.objects.{KINDS[tag]}",
            "partition": 0,
            "offset": number,
            "time": number,
        }
        facts.append((swhid, {"event": "withdrawn", "at": place, "object_type": KINDS[tag], "url": None}))
        if number % 2:
            facts.append((swhid, {"event": "decided", "decision": "removed", "time": number, "url": None}))
    with path.open("w") as file:
        print(json.dumps({"replay_takedowns": 1}), file=file)
        file.writelines(json.dumps({"subject": subject, "fact": fact}) + "\n" for subject, fact in facts)
        print(json.dumps({"facts": len(facts)}), file=file)
    return path
