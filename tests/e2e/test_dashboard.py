"""Each query of the Grafana dashboard, asked of a real Prometheus that scrapes real workers."""

import itertools
import json
import os
import re

from pytest import approx

from harness import CHECKOUT, HOST
from harness.generator import origins
from harness.generator.files import files
from harness.journal import Journal
from harness.messages import Message, as_message
from harness.objstorages.local import Pathslicing
from harness.objstorages.web import Web
from harness.ports import free_port
from harness.prometheus import Prometheus
from harness.relay import Relay
from harness.sites import Record, Site, link, mirror, numbered, unique_name
from harness.takedowns import Mirror, owner
from harness.waiting import DEADLINE, wait_until
from harness.workers import pipeline

DASHBOARD = json.loads((CHECKOUT / "deploy/dashboard.json").read_text())
PANELS = [panel for panel in DASHBOARD["panels"] if panel["type"] != "row"]
HOUR = 3600
"""Rates are taken over more than the whole test, so a rate tells how much has happened, however slowly."""


class Between:
    """Equal to any number strictly between the two."""

    def __init__(self, low, high):
        self.low, self.high = low, high

    def __eq__(self, value):
        return self.low < value < self.high

    def __repr__(self):
        return f"between {self.low} and {self.high}"


def rate_of(amount):
    """Prometheus extrapolates a little beyond the first and the last scrape."""
    return approx(amount / HOUR, rel=0.15)


def size(items):
    return sum(len(as_message(item).value) for item in items)


class Screen:
    """Fills in the variables and the legends as Grafana does."""

    def __init__(self, prometheus, *jobs):
        self.prometheus = prometheus
        self.variables = {"job": f"({'|'.join(jobs)})", "__rate_interval": f"{HOUR}s", "trend": "5s"}
        self.checked = set()

    def lines(self, title):
        """The present value of each line of a panel, by its legend. Empty unless each query gives data."""
        (panel,) = (panel for panel in PANELS if panel["title"] == title)
        lines = []
        for target in panel["targets"]:
            query = re.sub(r"\$(\w+)", lambda name: self.variables[name[1]], target["expr"])
            legend = target["legendFormat"].replace("{{", "{").replace("}}", "}")
            found = [(legend.format_map(labels), value) for labels, value in self.prometheus.query(query)]
            if not found:
                return {}
            lines += found
        assert len(dict(lines)) == len(lines), f"two lines of {title!r} have one legend: {lines}"
        return dict(lines)

    def shows(self, title, expected, among_others=False):
        """Waits until the panel has these lines."""
        assert expected

        def lines():
            return {
                it: value for it, value in self.lines(title).items() if it in expected or not among_others
            }

        try:
            wait_until(lambda: lines() == expected, title)
        except TimeoutError:
            assert lines() == expected, title
        self.checked.add(title)


class Fleet:
    """Two graph workers and a contents worker on one journal, and a link. Each group is a job."""

    def __init__(self, own, servers, postgresql, redis, replay):
        self.replay, self.addresses, self.workers = replay, {}, {}
        self.files, self.origins = files(120), origins(10_000)

        self.journal = own(Journal(servers, partitions=2))
        self.journal.create(["content", "origin"])
        self.database = own(Relay(postgresql.port))
        storage = pipeline("tenacious", postgresql.config(self.database.port))
        self.graph = Mirror(replay, storage, self.journal, redis)
        self.graph.config["replayer"]["rate_limit"] = {"origin": 20}
        self.graph.config["journal_client"] = self.journal.client(
            on_eof=None,
            object_types=["content", "origin"],
            # So each worker has a partition of each type.
            **{"partition.assignment.strategy": "range", "heartbeat.interval.ms": 500},
        )
        self._start("graph", self.graph.config)
        self._start("graph", self.graph.config)

        self.bucket, self.files_group = own(Web()), f"{self.journal.group}.files"
        contents = {
            "objstorage": self.bucket.config(),
            "objstorage_dst": own(Pathslicing()).config(),
            "journal_client": self.journal.client(on_eof=None, group_id=self.files_group),
            "replayer": redis.reporter(db=1),
        }
        self._start("files", contents, "contents", "--concurrency", "8")

        mark = unique_name()
        self.source, self.target = (own(Site(servers, name, mark)) for name in ("kafka", "kafka2"))
        self.topic, self.link = f"{mark}.t", f"link: {mark}:b"
        self.source.create(self.topic)
        self.target.create(self.topic, settings={"max.message.bytes": "20000"})
        unchanged = link(mark, "b", mark, topic_name_transform={"type": "none"})
        self._start("link", mirror({mark: self.source, "b": self.target}, unchanged), "mirror")

    def _start(self, job, config, *args):
        address = f"{HOST}:{free_port()}"
        config = config | {"replayer": config.get("replayer", {}) | {"http": address}}
        self.addresses.setdefault(job, []).append(address)
        self.workers.setdefault(job, []).append(self.replay.start(config, *args))

    def publish(self, items):
        """Half to each partition, and so to each graph worker."""
        for partition in (0, 1):
            self.journal.publish(items[partition::2], partition=partition)

    def publish_files(self, count):
        new, self.files = self.files[:count], self.files[count:]
        self.bucket.add(new)
        self.publish(new)
        return new

    def wait_for_the_commits(self):
        content = [self.journal.topic("content")]
        wait_until(lambda: self.journal.lag() == self.journal.lag(self.files_group, content) == 0, "lag 0")


def warm_up(fleet):
    """A counter begins with its first event, which no rate shows. Returns the files that are now copied."""
    wait_until(lambda: len(fleet.journal.members()) == 2, "both graph workers")
    copied = fleet.publish_files(10)
    fleet.wait_for_the_commits()
    fleet.publish([*copied[:2], *fleet.origins[:2]])
    fleet.source.write(fleet.topic, numbered("first", 1))
    fleet.wait_for_the_commits()
    wait_until(lambda: fleet.target.read(fleet.topic), "the link's first record")
    return copied


def check_rates(fleet, screen, copied):
    new, records = fleet.publish_files(60), [Record(bytes(100))] * 50
    again, some_origins = copied * 2, fleet.origins[2:12]
    fleet.publish([*again, *some_origins])
    fleet.source.write(fleet.topic, records)
    fleet.wait_for_the_commits()
    # From fewer scrapes Prometheus extrapolates so far that a wrong query could pass for a moment.
    wait_until(lambda: screen.prometheus.query("min(sum_over_time(up[1h])) >= 8"), "eight scrapes")

    screen.shows("Objects stored a second", {"graph: content": rate_of(80), "graph: origin": rate_of(10)})
    read = {"graph": rate_of(size(new + again + some_origins)), "files": rate_of(size(new + again))}
    screen.shows("Journal read a second", read)
    screen.shows("Time to write a batch", {"graph": Between(0, 300), "files": Between(0, 300)})
    screen.shows("Files a second by decision", {"files: copied": rate_of(60), "files: in_dst": rate_of(20)})
    screen.shows("File bytes copied a second", {"files": rate_of(sum(file.length for file in new))})
    allowed = [("source", "read"), ("destination", "lookup"), ("destination", "write")]
    screen.shows("Requests allowed", {f"files: {server} {operation}": 8 for server, operation in allowed})
    screen.shows("Records copied a second", {fleet.link: rate_of(50)})
    screen.shows("Link bytes a second", {fleet.link: rate_of(5000)})
    screen.shows("Time to write to the target", {fleet.link: Between(0, 300)})


def check_failures(fleet, screen):
    assert screen.lines("Failures") == screen.lines("Link failures") == {}
    screen.shows("Lag by link", {fleet.link: 0})
    fleet.publish([Message.from_fields("content", {"length": "long"})] * 3)
    fleet.source.write(fleet.topic, [Record(os.urandom(50_000)), *numbered("behind it", 6)])

    screen.shows("Failures", {"graph: content Malformed": 3, "files: content Malformed": 3})
    screen.shows("Link failures", {f"{fleet.link} refused": 1})
    screen.shows("Lag by link", {fleet.link: 7})


def check_takedowns(fleet, screen, withdrawn):
    """Both workers report these counts, which must not be added up."""
    screen.shows("Takedowns to decide", {"graph": 0})
    fleet.publish([Message("content", None, as_message(file).key) for file in withdrawn])
    wait_for_both(screen, "replay_takedowns_undecided == 3")
    screen.shows("Takedowns to decide", {"graph": 3})

    fleet.graph.takedowns("remove", owner(withdrawn[0]), "--record-only", "--yes")
    wait_for_both(screen, "replay_takedowns_removed_but_stored == 1")
    screen.shows("Removed but still stored", {"graph": 1})
    screen.shows("Takedowns to decide", {"graph": 2})
    screen.shows("Takedown counts unknown", {"graph": 0})
    fleet.publish(withdrawn[:1] * 4)
    screen.shows("Messages held back", {"graph": 4})


def wait_for_both(screen, query):
    wait_until(lambda: len(screen.prometheus.query(query)) == 2, f"both graph workers to have {query}")


def check_an_outage(fleet, screen):
    fleet.wait_for_the_commits()
    screen.shows("Workers in an outage", {"graph": 0, "files": 0, "link": 0})
    fleet.database.cut()
    fleet.publish(fleet.files[:6])  # which the bucket lacks

    screen.shows("Workers in an outage", {"graph": 2, "files": 0, "link": 0})
    # A server that was slow for a moment earlier keeps its line.
    screen.shows("Outages by server", {"graph: storage": Between(0, 2 * DEADLINE / HOUR)}, among_others=True)
    screen.shows("Files waiting", {"files": 6})
    screen.shows("Lag by type", {"graph: content": 6, "graph: origin": 0, "files: content": 6})
    screen.shows("Takedown counts unknown", {"graph": 1})
    fleet.database.resume()
    screen.shows("Workers in an outage", {"graph": 0, "files": 0, "link": 0})
    screen.shows("Lag by type", {"graph: content": 0, "graph: origin": 0, "files: content": 6})


def check_the_time_left(fleet, screen):
    """Each worker is braked to 20 origins a second. The lag of the files stands still, and gets no line."""
    fleet.publish(fleet.origins)
    seconds = len(fleet.origins) / 40
    screen.shows("Time left by type", {"graph: origin": Between(seconds / 2, seconds * 2)})


def test_every_panel_shows_what_happens_to_a_fleet(own, servers, postgresql, redis, replay):
    fleet = Fleet(own, servers, postgresql, redis, replay)
    copied = warm_up(fleet)
    prometheus = own(Prometheus(fleet.addresses))
    screen = Screen(prometheus, "graph", "files", "link")
    screen.shows("Workers up", {"graph": 2, "files": 1, "link": 1})

    (job,) = (variable for variable in DASHBOARD["templating"]["list"] if variable["name"] == "job")
    metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", job["query"]).groups()
    wait_until(lambda: {it[label] for it, _ in prometheus.query(metric)} == {*fleet.addresses}, "every job")

    check_rates(fleet, screen, copied)
    check_failures(fleet, screen)
    check_takedowns(fleet, screen, copied[:3])
    check_an_outage(fleet, screen)
    check_the_time_left(fleet, screen)
    fleet.workers["graph"][0].kill()
    screen.shows("Workers down", {"graph": 1, "files": 0, "link": 0})
    screen.shows("Workers up", {"graph": 1, "files": 1, "link": 1})

    assert screen.checked == {panel["title"] for panel in PANELS}
    assert [title for title in screen.checked if Screen(prometheus, "other").lines(title)] == []


def test_each_panel_is_described_and_has_a_place_of_its_own():
    cells = []
    for panel in DASHBOARD["panels"]:
        x, y, width, height = (panel["gridPos"][key] for key in "xywh")
        cells += itertools.product(range(x, x + width), range(y, y + height))
        assert x + width <= 24 and not panel.get("panels")
    assert len(set(cells)) == len(cells)
    assert len({panel["id"] for panel in DASHBOARD["panels"]}) == len(DASHBOARD["panels"])
    for panel in PANELS:
        assert re.fullmatch(r"[A-Z][^.]+\.", panel["description"]), panel["title"]
        assert panel["datasource"] == {"type": "prometheus", "uid": "${datasource}"}
    declared = {variable["name"] for variable in DASHBOARD["templating"]["list"]}
    assert set(re.findall(r"\$\{?([a-z]\w*)", json.dumps(PANELS))) == declared
