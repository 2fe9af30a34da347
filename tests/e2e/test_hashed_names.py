"""A replay with `privileged` after one without it."""

import pytest

from harness.generator import generate
from harness.journal import anonymised
from harness.messages import of_type
from harness.workers import pipeline

MESSAGES = list(generate(400))
WARNING = "names stay hashes"


@pytest.mark.parametrize("backend", ["postgresql", "sqlite", "remote"])
@pytest.mark.parametrize(("kind", "layers"), [("revision", []), ("release", []), ("revision", ["filter"])])
def test_names_that_stay_hashes_are_warned_of_once(backend, kind, layers, request, replay, job):
    step = (
        {"cls": "sqlite", "db": "a.db"} if backend == "sqlite" else request.getfixturevalue(backend).config()
    )
    storage = pipeline(*layers, step)
    named, *hashed = [it for it in of_type(MESSAGES, kind) if it.fields()["author"]][:4]

    for messages, privileged in [([named], True), ([anonymised(it) for it in hashed], False)] * 2:
        assert WARNING not in replay.run(job(storage, messages, privileged=privileged)).stderr
    worker = replay.run(job(storage, [named, *hashed]))

    [line] = [line for line in worker.stderr.splitlines() if WARNING in line]
    assert "WARN" in line and "verify --deep --repair" in line
    assert any(it.fields()["id"].hex() in line for it in hashed)
