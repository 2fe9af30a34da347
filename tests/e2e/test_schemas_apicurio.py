"""The `schemas` commands on three generations of Apicurio, each as the source and as the target."""

import json
import zipfile
from functools import partial
from urllib.parse import quote

import pytest

from harness.registries import Apicurio, ConfluentStandIn, link_config, record, reference_to, start_proxy
from harness.servers import private_servers
from harness.sites import unique_name

APIS = {
    "2.3": ("registry", "v6", "v2"),
    "2.6": ("registry_v26", "v7", "v2"),
    "2.6-v6": ("registry_v26", "v6", "v2"),
    "3.3": ("registry_v3", "v7", "v3"),
}
each_release = pytest.mark.parametrize("registry", ["2.3", "2.6", "3.3"], indirect=True)
each_api = pytest.mark.parametrize("registry", APIS, indirect=True)


@pytest.fixture(scope="module")
def registries():
    """Private, as these tests take ids, change modes and outgrow the list of subjects."""
    with private_servers() as servers:
        yield servers


@pytest.fixture
def registry(request, registries):
    return connect(registries, request.param)


@pytest.fixture
def m():
    return unique_name()


@pytest.fixture
def config(m):
    return partial(link_config, m)


@pytest.fixture
def exported(replay, tmp_path):
    """Exports a link. Gives the id and the state of each subject's versions, as the file has them."""

    def export(link):
        # On a busy machine, Apicurio 3 takes minutes over 1,500 versions.
        replay.run(link, "schemas", "export", "-o", "schemas.zip", timeout=600)
        with zipfile.ZipFile(tmp_path / "schemas.zip") as file:
            entries = [json.loads(file.read(it)) for it in file.namelist() if it.endswith("Version.json")]
        return {(it["artifactId"], it["versionId"]): (it["contentId"], it["state"]) for it in entries}

    return export


@pytest.fixture
def move(replay, config):
    def move(source, target, expect=0, **keys):
        link = config(source.url, target.url, **keys)
        replay.run(link, "schemas", "export", "-o", "schemas.zip")
        return replay.run(link, "schemas", "import", "schemas.zip", expect=expect)

    return move


@pytest.fixture
def stand_in(own):
    source = own(ConfluentStandIn())
    source.levels[None] = "NONE"
    return source


def connect(registries, release):
    name, confluent_api, own_api = APIS[release]
    return Apicurio(registries.port(name), confluent_api, own_api)


def path_of(subject):
    return f"/subjects/{quote(subject, safe='')}"


@each_api
def test_an_import_serves_its_readers_and_its_writers(stand_in, move, registry, m):
    first, key, value = registry.free_id(), f"{m}-key", f"{m}-value"
    whole, references = record("Whole", m, part=f"{m}.Part"), [reference_to(f"z-{m}", f"{m}.Part")]
    stand_in.add(f"z-{m}", 1, first, record("Part", m))
    stand_in.add(f"old-{value}", 1, first + 1, whole, references=references)
    stand_in.add(f"old-{m}-Gone", 1, first + 2, record("Gone", m), deleted=True)
    for number in range(1, 12):
        stand_in.add(f"old-{key}", number, first + 2 + number, record(f"Key{number}", m))
    stand_in.levels |= {f"old-{key}": "NONE", f"old-{value}": "FULL"}
    move(stand_in, registry)

    assert registry.get(f"/subjects/new-{key}/versions/latest")["id"] == first + 13
    assert "Gone" in registry.get(f"/schemas/ids/{first + 2}")["schema"]
    assert registry.get(f"/config/new-{value}")["compatibilityLevel"] == "FULL"
    # A producer that registers its schema as it starts must be given the id that the old records carry.
    assert registry.register(f"new-{value}", stand_in.versions[1]["schema"], references) == first + 1
    assert registry.get(f"/subjects/new-{value}/versions") == [1]

    # A later run adds a version whose schema the target holds, and changes a level.
    stand_in.add(f"old-{key}", 12, first, record("Part", m))
    stand_in.levels[f"old-{value}"] = "NONE"
    move(stand_in, registry)
    assert registry.get(f"/subjects/new-{key}/versions/latest")["id"] == first
    rule = registry.own("GET", f"/groups/default/artifacts/new-{value}/rules/COMPATIBILITY")
    assert rule.json()["config"] == "NONE"
    assert "nothing to add" in move(stand_in, registry).stdout
    assert registry.free_id() > first + 14


@each_release
def test_one_text_with_two_sets_of_references(stand_in, move, registry, m, request):
    first, whole = registry.free_id(), record("Whole", m, part=f"{m}.Part")
    for number, part in enumerate(["a", "b"], 1):
        stand_in.add(f"{part}-{m}", 1, first + number, record("Part", m, **{part: "int"}))
        references = [reference_to(f"{part}-{m}", f"{m}.Part")]
        stand_in.add(f"old-{m}-value", number, first + 2 + number, whole, references=references)

    if request.node.callspec.params["registry"] == "2.3":
        errors = move(stand_in, registry, expect=1).stderr
        assert "Apicurio 2.3.1.Final cannot tell apart" in errors and "empty" not in errors
        assert registry.ask("GET", f"/subjects/a-{m}/versions").status_code == 404
        return
    move(stand_in, registry)
    for it in stand_in.versions[1::2]:
        assert registry.get(f"/schemas/ids/{it['id']}")["references"] == it["references"]
        assert registry.register(f"new-{m}-value", it["schema"], it["references"]) == it["id"]


@each_release
def test_a_lower_version_never_becomes_the_latest(stand_in, move, registry, m):
    first = registry.free_id()
    stand_in.add(f"old-{m}-key", 2, first + 1, record("Second", m))
    move(stand_in, registry)
    stand_in.add(f"old-{m}-key", 1, first, record("First", m))
    done = move(stand_in, registry, expect=int(registry.is_3))
    assert ("already has version 2" in done.stderr) == registry.is_3
    assert registry.get(f"/subjects/new-{m}-key/versions/latest")["id"] == first + 1


def test_versions_with_names_are_exported_by_their_numbers(replay, config, exported, registries, m):
    registry, subject = connect(registries, "3.3"), f"old-{m}-key"
    first = registry.register(subject, record("First", m))
    content = {"content": record("Second", m), "contentType": "application/json"}
    path = f"/groups/default/artifacts/{subject}/versions"
    second = registry.own("POST", path, json={"version": "1.1.0", "content": content}).json()["contentId"]
    link = config(registry.url)
    assert exported(link) == {(subject, 1): (first, "ENABLED"), (subject, 2): (second, "ENABLED")}

    registry.call("DELETE", f"/subjects/{subject}")
    assert subject in replay.run(link, "schemas", "export", "-o", "schemas.zip", expect=1).stderr


@pytest.mark.parametrize(
    ("registry", "source"), [("3.3", "2.3"), ("2.6", "3.3"), ("2.3", "2.6")], indirect=["registry"]
)
def test_each_type_moves_between_releases(replay, config, move, registries, registry, source, m, tmp_path):
    source = connect(registries, source)
    source.skip_ids_of(registry)
    imported = {"name": "part.proto", "subject": f"{m}/part.proto", "version": 1}
    header = f'syntax = "proto3";\npackage {m};\n'
    json_schema = {"$schema": "http://json-schema.org/draft-07/schema#", "title": m, "type": "object"}
    schemas = [
        (f"{m}/part.proto", "PROTOBUF", header + "message Part { string a = 1; }\n", []),
        ("Proto", "PROTOBUF", header + 'import "part.proto";\nmessage Whole { Part a = 1; }\n', [imported]),
        ("Json", "JSON", json.dumps(json_schema), []),
        # Apicurio 3 serves this as "long".
        ("Avro", "AVRO", record("Spelled", m, a={"type": "long"}), []),
    ]
    subjects = [name if "/" in name else f"{{}}-{m}-{name}" for name, *_ in schemas]
    ids = [
        source.register(subject.format("old"), text, references, schemaType=kind)
        for subject, (_, kind, text, references) in zip(subjects, schemas, strict=True)
    ]
    move(source, registry)
    for subject, schema_id, (_, kind, text, references) in zip(subjects, ids, schemas, strict=True):
        assert registry.get(f"/schemas/ids/{schema_id}").get("schemaType", "AVRO") == kind
        assert registry.register(subject.format("new"), text, references, schemaType=kind) == schema_id

    # The source's own export says the same as ours.
    (tmp_path / "own.zip").write_bytes(source.own("GET", "/admin/export").content)
    done = replay.run(config(new=registry.url), "schemas", "import", "own.zip")
    assert "nothing to add" in done.stdout and "4 versions of 4 subjects" in done.stdout


@each_api
def test_deleted_and_deprecated_versions_are_exported(replay, config, exported, registry, m):
    states = {
        (f"old-{m}-Gone", 1): "DISABLED",
        (f"old-{m}-Old", 1): "DEPRECATED",
        (f"old-{m}-key", 1): "DISABLED",
        (f"old-{m}-key", 2): "ENABLED",
        (f"old-{m}-value", 1): "ENABLED",
        (f"old-{m}-value", 2): "DISABLED",
    }
    ids = {key: registry.register(key[0], record(f"R{place}", m)) for place, key in enumerate(states)}
    for (subject, number), state in states.items():
        if state != "ENABLED":
            registry.set_state(subject, number, state)
    link = config(registry.url, schemas="read-only")
    expected = {key: (ids[key], state.replace("DEPRECATED", "ENABLED")) for key, state in states.items()}
    assert exported(link) == expected

    proxy, _ = start_proxy(replay, link)
    listed = {it.replace("old-", "new-") for it in registry.get("/subjects") if m in it}
    assert set(proxy.get("/subjects")) == listed | {f"new-{m}-Old", f"new-{m}-key"}
    assert f"new-{m}-Gone" in proxy.get("/subjects?deleted=true")
    for place, schema_id in enumerate(ids.values()):
        assert f"R{place}" in proxy.get(f"/schemas/ids/{schema_id}")["schema"]


@each_release
def test_the_legacy_id_mode_gives_the_ids_that_records_carry(config, exported, registry, m):
    # This sets the ids of contents far apart from the global ones.
    registry.fill([], record("Skip", m), registry.free_id() + 10_000)
    registry.set_legacy_ids(True)
    try:
        live, gone = (registry.register(f"old-{m}-{it}", record(it, m)) for it in ("Live", "Gone"))
        registry.set_state(f"old-{m}-Gone", 1, "DISABLED")
        found = exported(config(registry.url))
    finally:
        registry.set_legacy_ids(False)
    assert found == {(f"old-{m}-Live", 1): (live, "ENABLED"), (f"old-{m}-Gone", 1): (gone, "DISABLED")}
    assert registry.register(f"old-{m}-Live", record("Live", m)) != live


@each_release
def test_a_target_in_the_legacy_id_mode_does_not_read_back(stand_in, move, registry, m):
    stand_in.add(f"old-{m}-key", 1, registry.free_id() + 10_000, record("Key", m))
    registry.set_legacy_ids(True)
    try:
        assert "switch the legacy id mode off" in move(stand_in, registry, expect=1).stderr
    finally:
        registry.set_legacy_ids(False)


@each_release
def test_any_name_is_served_and_moved(replay, config, exported, registries, registry, m):
    target = connect(registries, "2.3" if registry.is_3 else "3.3")
    registry.skip_ids_of(target)
    endings = ["/place.json", "//a", "/../a", "/versions", "\\a", " é+%;?#", "*", "/" + "é" * 100]
    names = [f"/{m}{ending}" for ending in endings] + [f"https://example.org/{m}.json", f"/{m}"]
    ids = {name: registry.register(name, record(f"N{place}", m)) for place, name in enumerate(names)}
    references = [reference_to(names[0], f"{m}.N0")]
    ids[f"old-{m}-value"] = registry.register(f"old-{m}-value", record("V", m, a=f"{m}.N0"), references)
    link = config(registry.url, target.url, schemas="proxied", subjects=[f".*/{m}.*"])

    proxy, _ = start_proxy(replay, link)
    assert proxy.subjects() == sorted([*names, f"new-{m}-value"])
    assert {name: proxy.get(f"{path_of(name)}/versions/1")["id"] for name in names}.items() <= ids.items()
    assert proxy.get(f"/schemas/ids/{ids[f'old-{m}-value']}")["references"] == references
    ids[f"/{m}/new.json"] = proxy.register(f"/{m}/new.json", record("New", m))
    # A gateway in front of the source could turn this one into a subject outside the selection.
    ambiguous = f"{path_of(f'/{m}/../secret')}/versions"
    assert proxy.ask("POST", ambiguous, {"schema": '"int"'}).status_code == 403
    assert registry.ask("GET", ambiguous).status_code == 404

    assert exported(link) == {(name, 1): (schema_id, "ENABLED") for name, schema_id in ids.items()}
    replay.run(link, "schemas", "import", "schemas.zip")
    assert [target.get(f"{path_of(name)}/versions/1")["id"] for name in names] == [ids[it] for it in names]


def test_a_name_that_no_url_can_hold_fails_the_export(replay, config, registries):
    registry = connect(registries, "2.3")
    registry.fill([("..", 1)], record("Dots", unique_name()))
    link = config(registry.url, subjects=[r"\.+"])
    assert "`..` cannot be put" in replay.run(link, "schemas", "export", "-o", "all.zip", expect=1).stderr


@each_release
def test_the_proxys_errors_show_nothing_of_the_source(replay, config, registry, m):
    registry.register(f"old-{m}-key", record("Key", m, a="int"))
    registry.call("PUT", f"/config/old-{m}-key", {"compatibility": "FULL"})
    proxy, process = start_proxy(replay, config(registry.url, schemas="proxied"))

    missing = {"schema": record("V", m, a="x.Y"), "references": [reference_to(f"new-{m}-Part", "x.Y")]}
    incompatible = {"schema": record("Key", m, b="string")}
    for method, path, body in [
        ("POST", "/subjects/{}-value/versions", missing),
        ("POST", "/subjects/{}-key/versions", incompatible),
        ("GET", "/subjects/{}-key/versions/9", None),
        ("GET", "/subjects/{}-value/versions", None),
        ("PUT", "/config/{}-key", {"compatibility": "SIDEWAYS"}),
        ("PUT", "/mode/{}-key", {"mode": "SIDEWAYS"}),
    ]:
        answer = proxy.ask(method, path.format(f"new-{m}"), body)
        direct = json.loads(json.dumps(body).replace("new-", "old-"))
        original = registry.ask(method, path.format(f"old-{m}"), direct)
        assert answer.status_code == original.status_code != 200
        if original.text.startswith("{"):
            assert answer.json()["error_code"] == original.json().get("error_code", original.status_code)
        assert not [it for it in ("old-", str(registry.port), "ccompat") if it in answer.text]
    assert "the source answered 409" in process.stderr


def test_apicurio_3_at_the_older_path_is_told_so_before_any_write(stand_in, move, registries, m):
    registry = connect(registries, "3.3")
    stand_in.add(f"old-{m}-key", 1, registry.free_id(), record("Key", m))
    assert "/apis/ccompat/v7" in move(stand_in, Apicurio(registry.port, "v6", "v3"), expect=1).stderr
    assert registry.ask("GET", f"/subjects/new-{m}-key/versions").status_code == 404


@each_release
def test_lists_go_on_where_apicurio_cuts_them(replay, config, exported, registry, m):
    """It lists 1,000 subjects, and Apicurio 3 lists 500 versions."""
    subjects = [f"{m}-R{number}" for number in range(1001)]
    versions = [(f"old-{it}", 1) for it in subjects]
    if registry.is_3:
        versions += [(f"old-{subjects[0]}", number) for number in range(2, 502)]
    schema_id = registry.fill(versions, record("Many", m))
    link = config(registry.url, schemas="read-only")

    proxy, _ = start_proxy(replay, link)
    assert proxy.subjects() == sorted(f"new-{it}" for it in subjects)
    assert exported(link) == dict.fromkeys(versions, (schema_id, "ENABLED"))
