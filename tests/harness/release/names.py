"""The names that other programs depend on, found by running a binary and by reading the checkout."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.error import HTTPError, URLError
from urllib.request import Request, urlopen

from .. import CHECKOUT, HOST, Config
from ..failures import Redis
from ..journal import Journal
from ..ports import free_port, listens
from ..process import Process
from ..servers import Servers
from ..sites import Record, Site, link, mirror, numbered, unique_name
from ..workers import Workers, pipeline
from .fixtures import BAD, GOOD

Names = dict[str, set[str]]
"""By their kind."""

VARIABLE = re.compile(r'"((?:SWH_|PG|KAFKA_|STATSD_|SSL_CERT_)[A-Z_]+|[A-Z]+_CA_BUNDLE)"')
FLAG = re.compile(r"^ {2,6}(?:(-\w), )?(--[\w-]+)", re.MULTILINE)
# No help shows these.
HIDDEN_FLAGS = (
    "--versions",
    "--log-config",
    "--sentry-debug",
    "--no-sentry-debug",
    "offsets --group",
    "offsets export --output-file",
)
RARE_STATSD = ("partition_restart_total", "_error_count")
PROXY_ROUTES = {
    "/subjects": "GET",
    "/subjects/s": "POST DELETE",
    "/subjects/s/versions": "GET POST",
    "/subjects/s/versions/1": "GET DELETE",
    "/subjects/s/versions/1/schema": "GET",
    "/subjects/s/versions/1/referencedby": "GET",
    "/schemas/ids/1": "GET",
    "/schemas/ids/1/schema": "GET",
    "/schemas/ids/1/subjects": "GET",
    "/schemas/ids/1/versions": "GET",
    "/schemas/types": "GET",
    "/config": "GET",
    "/config/s": "GET PUT DELETE",
    "/mode": "GET",
    "/mode/s": "GET PUT DELETE",
    "/compatibility/subjects/s/versions": "POST",
    "/compatibility/subjects/s/versions/1": "POST",
}


def survey(replay: Workers, servers: Servers) -> Names:
    names: Names = defaultdict(set)
    names["flags"] = {*_flags(replay), *(line for line in HIDDEN_FLAGS if _is_known(replay, line))}
    files = (path for path in CHECKOUT.glob("*/src/**/*.rs") if path.name != "tests.rs")
    source = "".join(path.read_text().split("mod tests {")[0] for path in files)
    names["variables"] = set(VARIABLE.findall(source))
    names["ends of rare statsd metrics"] = {end for end in RARE_STATSD if f'{end}"' in source}
    names["alerts"] = set(re.findall(r"alert: (\w+)", (CHECKOUT / "deploy/alerts.yml").read_text()))
    _survey_replayer(names, replay, servers)
    _survey_mirror(names, replay, servers)
    _survey_proxy(names, replay)
    return names


def _flags(replay: Workers, *command: str) -> Iterator[str]:
    text = replay.run(None, *command, "--help").stdout
    yield from (" ".join([*command, flag]) for pair in FLAG.findall(text) for flag in pair if flag)
    listed = text.partition("\nCommands:\n")[2].partition("\n\n")[0]
    for name in re.findall(r"^  ([\w-]+)", listed, re.MULTILINE):
        if name != "help":
            yield from _flags(replay, *command, name)


def _is_known(replay: Workers, line: str) -> bool:
    return "unexpected argument" not in replay.run(None, *line.split(), "--help", expect=None).stderr


def _keys(value: Any, path: str = "") -> Iterator[str]:
    """The path of each key, and the type of each value that is not null."""
    if isinstance(value, dict):
        for key, inner in value.items():
            yield f"{path}.{key}"
            yield from _keys(inner, f"{path}.{key}")
    elif isinstance(value, list):
        for inner in value:
            yield from _keys(inner, f"{path}[]")
    elif value is not None:
        yield f"{path}: {'number' if type(value) in (int, float) else type(value).__name__}"


def _note_json(names: Names, replay: Workers, config: Config, line: str, mark: str = "") -> None:
    """With `mark`, the config is a mirror's, and that word is in the names of its topics."""
    output = replay.run(config, *line.split(), "--json", expect=None).stdout
    output, label = (output.replace(mark, "mark"), " for a mirror") if mark else (output, "")
    names[f"json of {line}{label}"].update(_keys(json.loads(output)))


def _ask(url: str, method: str = "GET") -> tuple[int, str]:
    request = Request(url, b"{}" if method in ("POST", "PUT") else None, method=method)
    with suppress(ConnectionError, URLError):
        try:
            with urlopen(request, timeout=30) as answer:
                return answer.status, answer.read().decode()
        except HTTPError as error:
            return error.code, ""
    return 0, ""


def _note_http(names: Names, kind: str, worker: Process, address: str, *awaited: str) -> None:
    def page() -> str:
        text = _ask(f"http://{address}/metrics")[1]
        return text if all(word in text for word in awaited) else ""

    text = worker.wait_until(page, f"{awaited} in the metrics")
    names[f"metrics of {kind}"].update(re.findall(r"^# TYPE (.*)", text, re.MULTILINE))
    for name, labels in re.findall(r"^(\w+)\{(.*)\}", text, re.MULTILINE):
        names[f"metrics of {kind}"].update(f"{name}{{{label}}}" for label in re.findall(r'(\w+)="', labels))
    paths = ("/metrics", "/healthz", "/readyz")
    names[f"routes of {kind}"].update(at for at in paths if _ask(f"http://{address}{at}")[0] in (200, 503))


def _survey_replayer(names: Names, replay: Workers, servers: Servers) -> None:
    address = f"{HOST}:{free_port()}"
    with Journal(servers) as journal, Redis() as redis:
        config: Config = {
            "journal_client": journal.client(),
            "storage": pipeline("tenacious", {"cls": "sqlite", "db": "names.sqlite"}),
            "replayer": redis.reporter() | {"http": address},
        }
        journal.publish([*GOOD, *BAD])
        _note_json(names, replay, config, "verify")
        worker = replay.start(config, "-o", "journal_client.on_eof=continue", "--log-format", "json")
        worker.wait_until(lambda: journal.lag() == 0, "the end of the journal")
        for line in ("check", "status", "offsets show", "errors summary", "errors list", "errors show"):
            _note_json(names, replay, config, line)
        redis.kill()
        journal.publish(BAD[:1])
        _note_http(names, "a replay", worker, address, 'server="redis"')
        redis.up()
        worker.wait_until(lambda: journal.lag() == 0, "the record")
        worker.stop()
        names["json of the log"].update(_keys(json.loads(worker.stderr.splitlines()[0])))
        replay.run(config)
        for line in ("errors retry", "errors purge", "errors purge --yes"):
            _note_json(names, replay, config, line)
    for name, kind, tags in re.findall(r"^(.+?):.*?\|(\w+)\|#(.*)", "\n".join(replay.statsd.packets()), re.M):
        names["statsd metrics"].update(f"{name}|{kind}|#{tag.split(':')[0]}" for tag in tags.split(","))


def _survey_mirror(names: Names, replay: Workers, servers: Servers) -> None:
    address, mark = f"{HOST}:{free_port()}", unique_name()
    with Site(servers, "kafka", mark) as a, Site(servers, "kafka2", mark) as b:
        a.create(f"{mark}.log")
        a.write(f"{mark}.log", numbered("record", 3))
        # For a problem and a failure: one copy's name is taken, and another is too small for its record.
        for name, records in [("taken", numbered("record", 1)), ("small", [Record(os.urandom(5000))])]:
            a.create(f"{mark}.{name}")
            a.write(f"{mark}.{name}", records)
        b.create(f"{mark}.taken.{mark}")
        b.write(f"{mark}.taken.{mark}", numbered("foreign", 1))
        b.create(f"{mark}.small.{mark}", 1, {"max.message.bytes": "2000"})
        config = mirror({mark: a, "b": b}, link(mark, "b", mark)) | {"replayer": {"http": address}}
        worker = replay.start(config, "mirror")
        _note_http(names, "a mirror", worker, address, "_seconds_count", "_failures_total{")
        for line in ("check", "status"):
            _note_json(names, replay, config, line, mark)
        worker.stop()


def _survey_proxy(names: Names, replay: Workers) -> None:
    """Nothing listens behind the proxy, so what it passes on is a 502, and the rest it refuses itself."""
    port, nowhere = free_port(), f"{HOST}:{free_port()}"
    cluster = {"brokers": nowhere, "registry": f"http://{nowhere}"}
    keys: Config = {"source": "a", "target": "b", "topics": ".*", "subjects": ".*", "schemas": "proxied"}
    keys["topic_name_transform"] = {"type": "none"}
    config = {"mirror": {"clusters": {"a": cluster, "b": cluster}, "links": [keys]}}
    proxy = replay.start(config, "schemas", "proxy", "--listen", f"{HOST}:{port}")
    proxy.wait_until(lambda: listens(port), "the proxy to listen")
    for path, methods in PROXY_ROUTES.items():
        passed = (it for it in methods.split() if _ask(f"http://{HOST}:{port}{path}", it)[0] == 502)
        names["routes of the schema proxy"].update(f"{method} {path}" for method in passed)
    proxy.stop()
