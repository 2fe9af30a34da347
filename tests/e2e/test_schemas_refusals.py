"""What the `schemas` commands refuse: faulty files, and registries that answer wrongly."""

import json
import zipfile
from urllib.parse import urlsplit

import pytest

from harness import HOST
from harness.http_server import HttpServer, respond
from harness.registries import ConfluentStandIn, link_config, start_proxy

EXPORT = ("schemas", "export", "-o", "schemas.zip")
IMPORT = ("schemas", "import", "schemas.zip")
CONTENT = {"contentId": 1, "contentHash": "h"}
VERSION = {
    "globalId": 1,
    "contentId": 1,
    "artifactId": "old-t-key",
    "version": "1",
    "versionId": 1,
    "artifactType": "AVRO",
    "state": "ENABLED",
    "createdOn": 0,
}
ENTRIES = {
    "m.Manifest.json": {"exportVersion": "1.0"},
    "c.Content.json": CONTENT,
    "c.Content.data": "int",
    "v.ArtifactVersion.json": VERSION,
}
RULE = {"artifactId": "old-t-key", "type": "COMPATIBILITY", "configuration": "FULL"}


@pytest.fixture
def registry(own):
    return own(ConfluentStandIn())


@pytest.fixture
def write_zip(tmp_path):
    """Writes a valid export, with these entries changed. `None` leaves one out."""

    def write(changes):
        with zipfile.ZipFile(tmp_path / "schemas.zip", "w") as file:
            for name, entry in (ENTRIES | changes).items():
                if entry is not None:
                    file.writestr(name, json.dumps(entry))

    return write


@pytest.fixture
def serving(own):
    """The URL of a server that answers these paths with their JSON, and any other with 404."""

    def serve(answers):
        def answer(request):
            found = answers.get(urlsplit(request.path).path)
            respond(request, 404 if found is None else 200, json.dumps(found).encode())

        return f"http://{HOST}:{own(HttpServer(answer)).port}"

    return serve


def test_a_faulty_file_is_refused_before_any_request(replay, registry, write_zip, tmp_path):
    link = link_config("t", new=registry.url)
    for changes, problem in [
        ({"m.Manifest.json": {"exportVersion": "2.0"}}, "the export version is 2.0"),
        ({"c.Content.data": None}, "the entry with its text is missing"),
        ({"c.Content.json": None}, "the schema with id 1 is missing"),
        ({"d.Content.json": CONTENT, "d.Content.data": "long"}, "two different schemas have the id 1"),
        ({"w.ArtifactVersion.json": VERSION}, "has another version 1"),
        ({"v.ArtifactVersion.json": VERSION | {"artifactType": None}}, "artifact's type is missing"),
        ({"v.ArtifactVersion.json": VERSION | {"artifactType": "XSD"}}, "is left out, as its type"),
        ({"v.ArtifactVersion.json": VERSION | {"state": "DRAFT"}}, "selects none of its subjects"),
        ({"v.ArtifactVersion.json": VERSION | {"groupId": "other"}}, "selects none of its subjects"),
        ({"r.ArtifactRule.json": RULE | {"configuration": "SIDEWAYS"}}, "is no compatibility level"),
    ]:
        write_zip(changes)
        assert problem in replay.run(link, *IMPORT, expect=1).stderr
    with (tmp_path / "schemas.zip").open("wb") as file:
        file.truncate((256 << 20) + 1)
    assert "larger than 256 MiB" in replay.run(link, *IMPORT, expect=1).stderr
    assert registry.seen == []

    write_zip({"__MACOSX/._v.ArtifactVersion.json": "no version"})
    replay.run(link, *IMPORT)
    assert [it["subject"] for it in registry.versions] == ["new-t-key"]


def test_an_import_checks_its_target_before_and_after(own, replay, registry, write_zip):
    write_zip({"r.ArtifactRule.json": RULE})
    behind_a_gateway = own(ConfluentStandIn("/apis/ccompat/v7"))
    refused = replay.run(link_config("t", new=behind_a_gateway.url), *IMPORT, expect=1)
    assert "only Apicurio's own API can import" in refused.stderr

    link = link_config("t", new=registry.url)
    registry.add("new-t-key", 1, 1, '"int"', deleted=True)
    assert "it is deleted on the target" in replay.run(link, *IMPORT, expect=1).stderr

    # An earlier run was killed after its last version, and the target now drops the level.
    registry.versions[0]["deleted"] = False
    registry.modes["new-t-key"] = "IMPORT"
    registry.faults = {("PUT", "/config/new-t-key"): 200}
    assert "did not get the compatibility level FULL" in replay.run(link, *IMPORT, expect=1).stderr
    assert registry.modes == {}


def test_an_export_says_what_a_file_cannot_hold(replay, registry):
    link = link_config("t", registry.url)
    registry.add("old-t-key", 1, 1, '"int"', ruleSet={})
    assert "has metadata or a rule set" in replay.run(link, *EXPORT).stderr
    registry.add("old-t-key", 2, 2, '"long"', schemaType="XSD")
    assert "which no import takes" in replay.run(link, *EXPORT, expect=1).stderr


def test_an_export_fails_on_lists_that_contradict_each_other(replay, serving):
    confluent, own_api = "/apis/ccompat/v7", "/apis/registry/v2"
    artifacts = f"{own_api}/groups/default/artifacts"
    versions, version = f"{artifacts}/old-t-key/versions", {"type": "AVRO", "version": "1", "globalId": 1}
    apicurio = {
        f"{confluent}/subjects": ["old-t-key"],
        f"{confluent}/subjects/old-t-key/versions/1": {"id": 1, "schema": '"int"'},
        f"{own_api}/system/info": {"version": "2.6.0"},
        artifacts: {"count": 1, "artifacts": [{"id": "old-t-key", "type": "AVRO"}]},
        versions: {"count": 1, "versions": [version]},
    }
    twice = [version, version | {"version": "01", "globalId": 2}]
    for changes, problem in [
        ({f"{confluent}/subjects": {"not": "a list"}}, "is not a schema registry's"),
        ({f"{own_api}/system/info": None}, "lists it, but none of its versions"),
        ({artifacts: {"count": 1, "artifacts": [{"type": "AVRO"}]}}, "an artifact without an id"),
        ({versions: {"count": 2, "versions": [version]}}, "counts 2 entries"),
        ({versions: {"count": 2, "versions": twice}}, "has two versions 1"),
        ({f"{confluent}/subjects/old-t-key/versions/1": None}, "gives it no id"),
    ]:
        link = link_config("t", serving(apicurio | changes) + confluent)
        assert problem in replay.run(link, *EXPORT, expect=1).stderr


def test_a_refusal_comes_with_advice_and_a_busy_registry_is_asked_again(replay, registry):
    link = link_config("t", registry.url)
    registry.add("old-t-key", 1, 1, '"int"')
    for status, advice in [(302, "redirects are not followed"), (401, "put a user with the rights")]:
        registry.faults = {("GET", "/subjects"): status}
        assert advice in replay.run(link, *EXPORT, expect=1).stderr

    registry.faults = {("GET", "/subjects"): 503}
    export = replay.start(link, *EXPORT)
    export.wait_for_output("asking again")
    registry.faults = {}
    export.wait()


def test_the_proxy_serves_nothing_that_it_could_not_check(replay, registry, serving):
    registry.add("old-t-key", 1, 1, '"int"')
    registry.faults = {("GET", "/schemas/ids/1/versions"): 401, ("GET", "/subjects"): 401}
    proxy, _ = start_proxy(replay, link_config("t", registry.url, schemas="proxied", subjects=["a.*"]))
    assert proxy.ask("GET", "/schemas/ids/1").status_code == 401
    assert proxy.ask("GET", "/subjects/a%2Fversions/versions").status_code == 401
    assert proxy.ask("POST", "/subjects/new-t-key/versions").status_code == 400
    assert [(method, path) for method, path, _ in registry.seen] == list(registry.faults)

    source = serving({"/schemas/types": "x" * (64 << 20), "/subjects": {"not": "a list"}})
    proxy, process = start_proxy(replay, link_config("t", source, schemas="proxied"))
    for path, problem in [("/schemas/types", "larger than 64 MiB"), ("/subjects", "not a schema registry's")]:
        assert proxy.ask("GET", path).status_code == 502
        process.wait_for_output(problem)
