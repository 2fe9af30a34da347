"""The benchmark runs, on a journal too small for its figures to mean anything."""

import json
from xml.etree import ElementTree

import pytest

from harness import CHECKOUT
from harness.process import Process
from harness.workers import replay_binary


def test_a_tiny_run_gives_a_table_json_and_a_chart(tmp_path):
    options = ["--objects", "200", "--repeats", "1", "--sample", "3", "--backend", "postgresql"]
    command = [CHECKOUT / "tests/benchmark", "throughput", "second-pass", *options]

    with Process([*command, "--binary", replay_binary(), "--out", tmp_path]) as benchmark:
        try:
            benchmark.wait(timeout=300)
        finally:
            benchmark.stop(expect=None)  # lets it stop its servers
        assert "| reference / replay" in benchmark.stdout

    cases = json.loads((tmp_path / "results.json").read_text())["cases"]
    rows = {row["label"]: row["figures"] for rows in cases.values() for row in rows}
    for figure in ("wall_s", "own_cpu_s", "server_cpu_s", "peak_mb"):
        assert rows["reference / replay"][figure] == pytest.approx(
            rows["reference"][figure] / rows["replay"][figure]
        )
    assert rows["floor"]["wall_s"] > 0
    assert rows["first"]["writes"] > 200
    assert rows["second"]["writes"] == 0
    assert "floor" in "".join(ElementTree.parse(tmp_path / "throughput.svg").getroot().itertext())
