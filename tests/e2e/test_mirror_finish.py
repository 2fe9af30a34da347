"""`mirror finish`, and the way back."""

import signal

from harness.links import Link
from harness.sites import numbered
from harness.waiting import wait_until

QUICKLY = ("finish", "--quiet-for", "0")


def test_finish_refuses_until_all_is_there_and_outlives_an_interruption(a, b, m, replay):
    topic, group = f"{m}.t", f"{m}.g"
    a.create(topic, settings={"message.timestamp.type": "LogAppendTime"})
    a.write(topic, numbered("first", 10))
    link = Link(replay, a, b)

    def refusal():
        return replay.run(link.config, "mirror", *QUICKLY, expect=1).stderr

    assert "is not copied yet" in refusal()
    link.start()
    link.run("wait")
    finish = replay.start(link.config, "mirror", "finish")
    finish.wait_until(lambda: a.write(topic, numbered("more", 1)) or not finish.running, "the refusal")
    finish.wait(1)
    assert "the source still grows" in finish.stderr or "lags by" in finish.stderr
    link.run("wait")
    link.worker.stop()
    a.commit(group, topic, {0: 4})
    assert f"the group {group} is not translated yet" in refusal()
    link.target_keys["session.timeout.ms"] = 60_000  # the frozen worker below must stay a member
    link.start()
    link.run("wait")
    assert "can be finished" in link.run(*QUICKLY, "--dry-run").stdout
    assert link.status()["finished_topics"] == []

    # It is killed while it waits for a worker to let go, and a record comes after all.
    link.worker.signal(signal.SIGSTOP)
    finish = replay.start(link.config, "mirror", *QUICKLY)
    finish.wait_until(lambda: "has begun and not ended" in str(link.status()["problems"]), "its first step")
    finish.kill()
    link.worker.signal(signal.SIGCONT)
    link.soon(lambda: link.gauge("problems", kind="finishing"), "the metric")
    link.soon(lambda: link.status()["members"] == [], "the worker to let go")
    a.write(topic, numbered("late", 1))
    assert "lags by 1" in refusal()
    link.run("wait")

    assert b.settings(topic)["message.timestamp.type"] == "CreateTime"
    for _ in range(2):
        assert f"is finished\n  topic {topic} -> {topic}" in link.run(*QUICKLY).stdout
    assert b.holds_copy(topic, a, topic)
    assert b.settings(topic)["message.timestamp.type"] == "LogAppendTime"
    b.write(topic, numbered("on the target", 3))
    report = link.status()
    assert (report["finished_topics"], report["problems"], report["members"]) == ([topic], [], [])
    assert link.compare()[topic]["equal"] == len(a.read(topic))

    a.write(topic, numbered("stray", 2))
    assert "its link is finished, and it has gained 2 offsets" in link.status()["problems"][0]
    link.soon(lambda: link.gauge("problems", kind="topic"), "the metric")
    back = Link(replay, b, a, "b:a")
    assert "was written to after the cut-over" in replay.run(back.config, "check", expect=1).stdout


def test_the_way_back_copies_only_what_is_new_and_puts_each_group_exactly(a, b, m, replay):
    old, new = f"{m}.t", f"{m}.t.new"
    a.create(old, 2)
    a.write(old, numbered("aborted", 14, 2), commit=False)
    a.write(old, numbered("first", 40, 2), commit=True)
    groups = [f"{m}.{name}" for name in ("idle", "set-back", "in-history", "at-the-cut", "past-it")]
    for group in groups:
        a.commit(group, old, {0: 18, 1: 18})

    def renaming(**rename):
        return {"topic_name_transform": {"type": "rename", "rename": rename}}

    there = Link(replay, a, b, **renaming(add_suffix=".new"))
    back = Link(replay, b, a, "b:a", **renaming(remove_suffix=".new"))

    def move(link, source, topic, target, copy, places):
        """Each group goes to the record of its place in partition 0, and must find the same on the target."""
        offsets = [it.offset for it in source.read(topic) if it.partition == 0]
        for group, place in zip(groups, places, strict=True):
            if place is not None:
                source.commit(group, topic, {0: offsets[place]})
        link.start()
        link.run("wait")
        assert target.values(copy) == source.values(topic)
        for group in groups:
            assert target.values(copy, group) == source.values(topic, group), group
        link.compare()
        other = back if link is there else there
        assert other.status()["problems"] == []
        if link is back:
            assert other.status()["finished_topics"] == [old]
        link.worker.stop()
        replay.run(link.config, "mirror", *QUICKLY)

    move(there, a, old, b, new, [None] * 5)
    b.write(new, numbered("aborted", 6, 2), commit=False)
    b.write(new, numbered("second", 20, 2), commit=True)
    move(back, b, new, a, old, [None, 2, 15, 20, 27])
    assert "20 records copied" in back.worker.stdout
    a.write(old, numbered("third", 10, 2))
    move(there, a, old, b, new, [None, 1, 25, 30, 33])
    assert "10 records copied" in there.worker.stdout


def test_what_producers_wrote_before_finish_comes_back(a, b, m, replay):
    topic = f"{m}.t"
    a.create(topic, settings={"retention.ms": "-1"})
    a.write(topic, numbered("first", 10))
    there, back = Link(replay, a, b), Link(replay, b, a, "b:a")
    there.start()
    there.run("wait")
    there.worker.stop()
    b.write(topic, numbered("too early", 3))
    replay.run(there.config, "mirror", *QUICKLY)
    b.write(topic, numbered("in time", 2))
    b.configure(topic, "retention.ms", "86400000")
    back.start()
    back.run("wait")
    assert a.values(topic) == b.values(topic) and len(a.values(topic)) == 15
    assert a.settings(topic)["retention.ms"] == "-1"
    assert [it["setting"] for it in back.status()["differing_settings"]] == ["retention.ms"]


def test_finish_gets_past_stray_records(a, b, m, replay):
    topic, other = f"{m}.t", f"{m}.other"
    a.create(topic)
    a.create(other, settings={"message.timestamp.type": "LogAppendTime"})
    link = Link(replay, a, b)
    link.start()
    link.run("wait")
    b.write(topic, numbered("before the link's", 5))
    a.write(topic, numbered("copied", 2))
    link.run("wait")
    link.worker.stop()
    b.write(topic, numbered("after the link's", 1))
    replay.run(link.config, "mirror", *QUICKLY)
    # Only the last record counts as written after the cut-over.
    back = Link(replay, b, a, "b:a")
    assert back.status()["topics"][topic]["lag"] == 1

    # As if `finish` was killed before its last step. A late record does not hold up the other topic.
    b.configure(other, "message.timestamp.type", "CreateTime")
    a.write(topic, numbered("too late", 1))
    assert "has gained 1 offset since" in replay.run(link.config, "mirror", *QUICKLY, expect=1).stderr
    wait_until(lambda: b.settings(other)["message.timestamp.type"] == "LogAppendTime", "the setting")


def test_the_way_back_fills_an_original_that_was_recreated(a, b, m, replay):
    topic, group = f"{m}.t", f"{m}.g"
    a.create(topic)
    a.write(topic, numbered("first", 10))
    there, back = Link(replay, a, b), Link(replay, b, a, "b:a")
    there.start()
    there.run("wait")
    there.worker.stop()
    replay.run(there.config, "mirror", *QUICKLY)
    b.write(topic, numbered("second", 10))
    b.commit(group, topic, {0: b.read(topic)[15].offset})
    a.delete(topic)
    wait_until(lambda: topic not in a.topics(), "the deletion")
    a.create(topic)
    back.start()
    back.run("wait", "--group", group)
    assert a.values(topic) == b.values(topic)
    assert a.values(topic, group) == b.values(topic, group) != []

    a.commit(group, topic, {0: a.read(topic)[18].offset})
    assert (
        "offsets of its own" in replay.run(back.config, "mirror", "wait", "--group", group, expect=1).stderr
    )
