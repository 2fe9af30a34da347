"""`mirror compare`, on copies that are whole, that differ as they may, and that are damaged."""

import time
from dataclasses import replace

from harness.links import Link
from harness.sites import Record, numbered
from harness.waiting import wait_until

COMPACTED = {"cleanup.policy": "compact", "segment.ms": "1", "min.cleanable.dirty.ratio": "0.0"}


def test_the_first_difference_of_each_kind_is_named(a, b, m, replay):
    def changed(**fields):
        return lambda copy: [*copy[:2], replace(copy[2], **fields), *copy[3:]]

    damages = {
        "whole": (lambda copy: copy, None),
        "key": (changed(key=b"other"), ("changed", 2, 2)),
        "value": (changed(value=None), ("changed", 2, 2)),
        "timestamp": (changed(timestamp=5), ("changed", 2, 2)),
        "headers": (lambda copy: changed(headers=copy[2].headers[1:])(copy), ("changed", 2, 2)),
        "missing": (lambda copy: copy[:2] + copy[3:], ("missing", 2, None)),
        "last": (lambda copy: copy[:-1], ("missing", 4, None)),
        "doubled": (lambda copy: copy[:3] + copy[2:], ("doubled", 2, 3)),
        "order": (lambda copy: [copy[1], copy[0], *copy[2:]], ("missing", 0, None)),
        "foreign": (lambda copy: [*copy, Record(b"local")], ("foreign", None, 5)),
    }
    for name in damages:
        a.create(f"{m}.{name}")
    link = Link(replay, a, b)
    assert "has no whole copy yet" in replay.run(link.config, "mirror", "compare", expect=1).stdout
    link.start()
    link.run("wait")
    link.worker.stop()
    for name, (damage, _) in damages.items():
        topic = f"{m}.{name}"
        a.write(topic, [replace(it, headers=(("h", b"1"),)) for it in numbered("r", 5)])
        b.write(topic, damage(a.expected_copy(topic)))
        b.commit(link.group, topic, {0: 5})

    found = {topic: it["difference"] for topic, it in link.compare(expect=1).items()}
    places = {name: it and (it["kind"], it["source_offset"], it["copy_offset"]) for name, it in found.items()}
    assert places == {f"{m}.{name}": expected for name, (_, expected) in damages.items()}
    assert all(part in found[f"{m}.{part}"]["detail"] for part in ("key", "value", "timestamp", "headers"))
    shown = replay.run(link.config, "mirror", "compare", expect=1)
    assert "3 equal; then a DOUBLED record at offset 2 of the source and offset 3 of the copy" in shown.stdout
    assert "differs in 9 of 10 partitions" in shown.stderr


def test_compaction_retention_lag_and_merged_topics_are_allowed_for(a, b, m, replay):
    now = int(time.time() * 1000)
    names = ("lagging", "trimmed", "expired", "compacted", "compacted-copy")
    lagging, trimmed, expired, compacted, compacted_copy = (f"{m}.{name}" for name in names)
    for topic in (lagging, trimmed, expired):
        a.create(topic, settings={"retention.ms": "-1"})
        a.write(topic, numbered("aborted", 5), commit=False)
        a.write(topic, [replace(it, timestamp=now - 600_000) for it in numbered("r", 20)], commit=True)
    # More keys than the least memory holds, so that they take several passes.
    keys = 5000
    for topic in (compacted, compacted_copy):
        a.create(topic, settings={"cleanup.policy": "compact"})
        a.write(topic, numbered("old", keys) + numbered("new", keys))
    a.create(f"{m}-merged")
    a.write(f"{m}-merged", numbered("r", 7))
    b.create(f"{m}-merged")
    link, merging = Link(replay, a, b, exclude=f"{m}-merged"), Link(replay, a, b, "c:d", merge=True)
    merging.keys["topics"] = f"{m}-merged"
    for it in (link, merging):
        it.start()
        it.run("wait")
    b.write(f"{m}-merged", numbered("local", 3))
    a.write(f"{m}-merged", numbered("later", 2))
    merging.run("wait")
    assert {name: merging.compare()[f"{m}-merged"][name] for name in ("equal", "merged")} == {
        "equal": 9,
        "merged": 3,
    }

    def compact(site, topic):
        for name, value in COMPACTED.items():
            site.configure(topic, name, value)
        a.write(topic, [Record(b"starts a segment", b"last", timestamp=now + 600_000)])

    compact(b, compacted_copy)
    link.run("wait")
    # Else the copy would follow these settings.
    link.worker.stop()
    compact(a, compacted)
    a.write(lagging, numbered("late", 4))
    a.trim(trimmed, 16)
    b.trim(expired, b.read(expired)[8].offset)
    for site, topic in [(a, compacted), (b, compacted_copy)]:
        wait_until(lambda site=site, topic=topic: len(site.read(topic)) == keys + 1, "compaction", interval=1)

    # History that only the copy has lost is missing, unless the copy was told to drop it.
    assert link.compare(expect=1)[expired]["difference"]["source_offset"] == 6
    b.configure(expired, "retention.bytes", "1000000")
    found = link.compare("-o", "replayer.memory_limit=1048576")
    counts = {
        topic: {name: count for name, count in it.items() if count and isinstance(count, int)}
        for topic, it in found.items()
    }
    assert counts == {
        lagging: {"equal": 20, "lag": 4},
        trimmed: {"equal": 10, "expired_on_source": 10},
        expired: {"equal": 12, "expired_on_copy": 8},
        compacted: {"equal": keys, "compacted": keys, "lag": 1},
        compacted_copy: {"equal": keys + 1, "compacted": keys},
    }
