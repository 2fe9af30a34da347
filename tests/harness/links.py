"""One link, as its operator drives it."""

import json
import re
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar
from urllib.request import urlopen

from . import HOST, Config
from .ports import free_port
from .process import Process
from .sites import Site, link, mirror
from .workers import Workers

T = TypeVar("T")

SIGNAL_INTERVAL = 1.5


class Link:
    """Unless `keys` say otherwise, it takes what has the source's mark, and keeps the names."""

    def __init__(
        self, replay: Workers, source: Site, target: Site, aliases: str = "a:b", **keys: Any
    ) -> None:
        names = [f"{source.mark}{alias}" for alias in aliases.split(":")]
        keys = {"topic_name_transform": {"type": "none"}} | keys
        self.replay = replay
        self.group = f"replay-mirror.{names[0]}.{names[1]}"
        self.config = mirror(
            {names[0]: source, names[1]: target}, link(names[0], names[1], source.mark, **keys)
        )
        self.source_keys: Config = self.config["mirror"]["clusters"][names[0]]
        self.target_keys: Config = self.config["mirror"]["clusters"][names[1]]
        self.keys: Config = self.config["mirror"]["links"][0]

    def start(self) -> Process:
        self._address = f"{HOST}:{free_port()}"
        self.worker = self.replay.start(self.config | {"replayer": {"http": self._address}}, "mirror")
        self._signalled = time.monotonic()
        return self.worker

    def soon(self, probe: Callable[[], T | None], what: str) -> T:
        """SIGHUP spares the wait for the worker's next listing."""

        def hurried() -> T | None:
            is_due = time.monotonic() > self._signalled + SIGNAL_INTERVAL
            if not (answer := probe()) and is_due and "copying" in self.worker.stderr:
                self.worker.signal(signal.SIGHUP)
                self._signalled = time.monotonic()
            return answer

        return self.worker.wait_until(hurried, what)

    def run(self, *args: str, expect: int = 0) -> Process:
        """A command under `mirror`, while the worker runs."""
        command = self.replay.start(self.config, "mirror", *args)
        self.soon(lambda: not command.running, f"the end of {args}")
        command.wait(expect)
        return command

    def status(self) -> Any:
        (report,) = json.loads(self.replay.run(self.config, "status", "--json").stdout)["links"]
        return report

    def stops(self) -> dict[str, tuple[int, str]]:
        """The offset and the cause, by topic."""
        return {it["topic"]: (it["offset"], it["cause"]) for it in self.status()["stopped_partitions"]}

    def compare(self, *options: str, expect: int = 0) -> dict[str, Any]:
        """Of the last partition of each topic. `options` go before the command."""
        printed = self.replay.run(self.config, *options, "mirror", "compare", "--json", expect=expect).stdout
        return {it["topic"]: it for it in json.loads(printed)["links"][0]["partitions"]}

    def metrics(self) -> str:
        with suppress(OSError), urlopen(f"http://{self._address}/metrics") as answer:
            return str(answer.read().decode())
        return ""

    def gauge(self, name: str, **labels: str) -> float:
        """The sum of the worker's series `replay_mirror_<name>` that have these labels."""
        series = re.findall(rf"^replay_mirror_{name}\{{(.*)\}} (\S+)$", self.metrics(), re.MULTILINE)
        wanted = [f'{label}="{value}"' for label, value in labels.items()]
        return sum(float(value) for found, value in series if all(it in found for it in wanted))
