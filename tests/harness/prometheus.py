"""A Prometheus server of one test's own."""

import json
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self
from urllib.parse import urlencode

import yaml

from . import HOST, PYTHON_BIN
from .health import get
from .ports import free_port, listens
from .process import Process

INTERVAL = "500ms"
"""Between scrapes, and between the steps of a subquery."""


class Prometheus:
    """Scrapes the addresses of each job."""

    def __init__(self, jobs: Mapping[str, Sequence[str]]) -> None:
        self._port = free_port()
        self._address = f"{HOST}:{self._port}"
        self._folder = tempfile.TemporaryDirectory(prefix="replay-prometheus-")
        folder = Path(self._folder.name)
        config = {
            "global": {"scrape_interval": INTERVAL, "evaluation_interval": INTERVAL},
            "scrape_configs": [
                {"job_name": job, "static_configs": [{"targets": list(addresses)}]}
                for job, addresses in jobs.items()
            ],
        }
        (folder / "config.yml").write_text(yaml.safe_dump(config))
        self.process = Process(
            [
                PYTHON_BIN / "prometheus",
                f"--config.file={folder / 'config.yml'}",
                f"--storage.tsdb.path={folder / 'data'}",
                f"--web.listen-address={self._address}",
            ]
        )
        self.process.wait_until(self._is_ready, "Prometheus to be ready")

    def _is_ready(self) -> bool:
        return listens(self._port) and get(self._address, "/-/ready")[0] == 200

    def query(self, expression: str) -> list[tuple[dict[str, str], float]]:
        """The labels and the present value of each series."""
        status, body = get(self._address, f"/api/v1/query?{urlencode({'query': expression})}")
        assert status == 200, f"{expression}: {body}"
        return [(it["metric"], float(it["value"][1])) for it in json.loads(body)["data"]["result"]]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.close()
        self._folder.cleanup()
