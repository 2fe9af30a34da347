"""`schemas proxy`, `export` and `import`, on two Apicurio registries and a stand-in for Confluent's."""

import fcntl
import zipfile
from base64 import b64encode
from functools import partial

import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from harness import HOST
from harness.registries import ConfluentStandIn, Registry, link_config, record, reference_to, start_proxy
from harness.relay import Relay
from harness.sites import Record, Site, unique_name


@pytest.fixture
def m():
    """In each subject's name and each schema's text."""
    return unique_name()


@pytest.fixture
def source(own, servers, m):
    return own(Registry(servers.port("registry"), mark=m))


@pytest.fixture
def target(own, servers, m):
    """One test at a time, as two imports into one registry would take the same numbers."""
    port = servers.port("registry2")
    fcntl.flock(own((servers.folder / "imports.lock").open("w")), fcntl.LOCK_EX)
    return own(Registry(port, mark=m))


@pytest.fixture
def config(m):
    return partial(link_config, m)


def encode(registry, topic, schema, value, **settings):
    serializer = AvroSerializer(SchemaRegistryClient({"url": registry.url}), schema, conf=settings)
    return serializer(value, SerializationContext(topic, MessageField.VALUE))


def decode(registry, topic, values):
    deserializer = AvroDeserializer(SchemaRegistryClient({"url": registry.url}))
    return [deserializer(value, SerializationContext(topic, MessageField.VALUE)) for value in values]


def test_an_avro_topic_migrates(own, servers, replay, config, source, target, m):
    old, new = own(Site(servers, "kafka", m)), own(Site(servers, "kafka2", m))
    topic, copy, shared = f"old-{m}", f"new-{m}", f"{m}.Place"
    relay = own(Relay(source.port))
    link = config(
        Registry(relay.port).url, target.url, (old.broker, new.broker), schemas="proxied", subjects=[shared]
    )

    source.register(shared, record("Place", m, city="string"))
    first = Schema(record("Visit", m, at=shared), "AVRO", [SchemaReference(shared, shared, 1)])
    second = Schema(record("Visit", m, number="long"), "AVRO")
    visits = [{"at": {"city": "Zürich"}}, {"number": 7}]
    old.create(topic)
    old.write(topic, [Record(encode(source, topic, first, visits[0]))])

    # An application that has moved registers a version through the proxy.
    proxy, process = start_proxy(replay, link)
    old.write(topic, [Record(encode(proxy, copy, second, visits[1]))])
    proxy.call("PUT", f"/config/{copy}-value", {"compatibility": "FORWARD"})
    assert source.subjects() == sorted([shared, f"{topic}-value"])

    mirror = replay.start(link, "mirror")
    mirror.wait_until(lambda: len(new.values(copy)) == 2, "the copy")
    mirror.stop()
    values = new.values(copy)
    assert decode(proxy, copy, values) == visits
    seen_through_proxy = proxy.contents()

    replay.run(link, "schemas", "export", "-o", "schemas.zip")
    relay.cut()
    assert proxy.ask("GET", "/subjects").status_code == 502
    process.stop()
    plan = replay.run(link, "schemas", "import", "schemas.zip", "--dry-run").stdout
    assert f"{copy}-value: version 1, version 2, compatibility FORWARD" in plan
    assert target.subjects() == []

    replay.run(link, "schemas", "import", "schemas.zip")
    assert decode(target, copy, values) == visits
    assert target.contents() == seen_through_proxy
    assert target.get(f"/config/{copy}-value") == {"compatibilityLevel": "FORWARD"}
    assert encode(target, copy, second, visits[1], **{"auto.register.schemas": False}) == values[1]
    assert "nothing to add" in replay.run(link, "schemas", "import", "schemas.zip").stdout


def test_the_proxy_shows_only_the_selection_and_read_only_refuses_writes(replay, config, source, m):
    text, secret = record("Open", m, a="int"), f"old-{m}-secret-value"
    shared_id = source.register(f"old-{m}-key", text)
    source.register(f"old-{m}-twin-key", text)
    hidden_id = source.register(secret, record("Secret", m, a="int"))
    referring = record("Both", m, a=f"{m}.Secret")
    referring_id = source.register(f"old-{m}-value", referring, [reference_to(secret, f"{m}.Secret")])
    before = source.contents()
    proxy, process = start_proxy(replay, config(source.url, schemas="read-only"))

    assert proxy.subjects() == [f"new-{m}-key", f"new-{m}-value"]
    assert proxy.get(f"/schemas/ids/{shared_id}/versions") == [{"subject": f"new-{m}-key", "version": 1}]
    assert proxy.call("POST", f"/subjects/new-{m}-key", {"schema": text})["subject"] == f"new-{m}-key"
    for method, path, status in [
        ("POST", f"/subjects/new-{m}-key/versions", 403),
        ("PUT", f"/config/new-{m}-key", 403),
        ("DELETE", f"/subjects/new-{m}-key", 403),
        ("GET", f"/subjects/new-{m}-key/versions/9", 404),
        ("GET", f"/subjects/{secret}/versions/1", 404),
        ("GET", f"/subjects/new-{m}-key%2F..%2F{secret}/versions/1", 404),
        ("GET", f"/schemas/ids/{hidden_id}", 404),
        ("GET", f"/schemas/ids/{referring_id}", 403),
        ("GET", f"/subjects/new-{m}-value/versions/latest", 403),
    ]:
        answer = proxy.ask(method, path, {"schema": '"int"', "compatibility": "FULL"})
        assert answer.status_code == status, path
        assert "old-" not in answer.text or "old-" in path
    assert proxy.ask("POST", f"/subjects/new-{m}-key", {"schema": "x" * (8 << 20)}).status_code == 413
    assert source.contents() == before
    assert secret in process.stderr


def test_the_proxy_adds_no_credentials_and_follows_no_redirect(own, replay, config):
    source = own(ConfluentStandIn())
    source.faults = {("GET", "/config"): 302, ("GET", "/subjects"): 401}
    proxy, process = start_proxy(replay, config(source.url.replace("//", "//me:hunter2@"), schemas="proxied"))

    assert proxy.ask("GET", "/subjects").status_code == 401
    proxy.session.headers["Authorization"] = "Bearer callers"
    assert proxy.ask("GET", "/config").status_code == 502
    assert proxy.ask("GET", "/exporters").status_code == 404
    assert source.seen == [("GET", "/subjects", None), ("GET", "/config", "Bearer callers")]
    assert "hunter2" not in process.output and "callers" not in process.output


def test_a_clash_leaves_the_target_as_it_was(own, replay, config, target, m):
    # Far above the ids that the real source hands out.
    taken, text = 1_000_000, record("First", m, a="int")

    def move(*versions, expect=0):
        source = own(ConfluentStandIn())
        source.levels[None] = "NONE"
        for subject, number, schema_id, schema, *deleted in versions:
            source.add(f"old-{m}-{subject}", number, schema_id, schema, deleted=bool(deleted))
        link = config(source.url, target.url)
        replay.run(link, "schemas", "export", "-o", "schemas.zip")
        return replay.run(link, "schemas", "import", "schemas.zip", expect=expect)

    move(("key", 1, taken, text))
    before = target.contents()
    errors = move(
        ("Fits", 1, taken + 1, record("Fits", m)),
        ("SameId", 1, taken, record("Other", m)),
        ("SameText", 1, taken + 2, text),
        ("key", 1, taken + 3, record("SameVersion", m)),
        expect=1,
    ).stderr
    assert all(f"version 1 of `new-{m}-{name}`" in errors for name in ("SameId", "SameText", "key"))
    assert f"used by `new-{m}-key`" in errors and "Fits" not in errors
    assert target.contents() == before

    # What does fit is added beside it, and a deleted version still decodes.
    move(("key", 3, taken + 4, record("Later", m)), ("key", 4, taken + 5, record("Gone", m), "deleted"))
    assert target.get(f"/subjects/new-{m}-key/versions/latest")["id"] == taken + 4
    assert "Gone" in target.get(f"/schemas/ids/{taken + 5}")["schema"]


def test_import_mode_keeps_ids_and_finishes_a_failed_run(own, replay, config, source, m, tmp_path):
    part, whole = f"z-{m}.Part", f"new-{m}-value"
    part_id = source.register(part, record("Part", m, a={"type": "long"}))
    references = [reference_to(part, f"{m}.Part")]
    ids = [
        source.register(f"old-{m}-value", record("Whole", m, **{field: f"{m}.Part"}), references)
        for field in "ab"
    ]
    source.call("PUT", f"/config/old-{m}-value", {"compatibility": "FULL"})
    # Apicurio's own export serves as well as ours.
    export = source.session.get(source.url.replace("ccompat/v6", "registry/v2/admin/export"))
    (tmp_path / "own.zip").write_bytes(export.content)
    target = own(ConfluentStandIn())
    target.add("local-value", 1, 2_000_000, '"int"')
    target.modes[part] = "READONLY"
    link = config(new=target.url.replace("//", "//me:hunter2@"))

    target.faults = {("POST", f"/subjects/{whole}/versions"): 500}
    failed = replay.run(link, "schemas", "import", "own.zip", expect=1)
    assert "run it again" in failed.stderr and "hunter2" not in failed.output
    assert target.modes == {part: "READONLY"}

    target.faults = {}
    replay.run(link, "schemas", "import", "own.zip")
    assert [(it["subject"], it["version"], it["id"], it["references"]) for it in target.versions[1:]] == [
        (part, 1, part_id, []),
        (whole, 1, ids[0], references),
        (whole, 2, ids[1], references),
    ]
    assert (target.modes, target.levels) == ({part: "READONLY"}, {None: "BACKWARD", whole: "FULL"})
    assert {login for _, _, login in target.seen} == {f"Basic {b64encode(b'me:hunter2').decode()}"}


def test_soft_deletions_move_and_a_dropped_version_is_noticed(own, replay, config, m):
    source, target = own(ConfluentStandIn()), own(ConfluentStandIn())
    source.add(f"old-{m}-key", 1, 5, '"int"', deleted=True)
    source.add(f"old-{m}-key", 2, 9, '"string"')
    source.levels[None] = "FULL"
    link = config(source.url, target.url)
    replay.run(link, "schemas", "export", "-o", "schemas.zip")
    replay.run(link, "schemas", "import", "schemas.zip")
    assert [(it["id"], it.get("deleted")) for it in target.versions] == [(5, True), (9, None)]
    assert target.levels == {None: "FULL"}

    target.versions.pop()
    target.faults = {("POST", f"/subjects/new-{m}-key/versions"): 200}
    assert "dropped 1" in replay.run(link, "schemas", "import", "schemas.zip", expect=1).stderr


def test_bad_files_are_refused_and_a_failed_export_leaves_none(own, replay, config, m, tmp_path):
    registry = own(ConfluentStandIn())
    registry.add(f"old-{m}-key", 1, 1, '"int"')
    link = config(registry.url, registry.url)
    (tmp_path / "out").mkdir()
    good = tmp_path / "out/good.zip"
    replay.run(link, "schemas", "export", "-o", good)
    saved = good.read_bytes()

    registry.faults = {("GET", f"/subjects/old-{m}-key/versions/1"): 500}
    replay.run(link, "schemas", "export", "-o", good, expect=1)
    assert [file.read_bytes() for file in good.parent.iterdir()] == [saved]

    (tmp_path / "cut.zip").write_bytes(saved[:-30])
    with zipfile.ZipFile(tmp_path / "other.zip", "w") as other:
        other.writestr("notes.txt", "no schemas")
    with zipfile.ZipFile(tmp_path / "huge.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as huge:
        for number in range(9):
            huge.writestr(f"{number}.Content.data", bytes(32 << 20))
    registry.seen.clear()
    for name, problem in [("cut", "cut off"), ("other", "no export"), ("huge", "over 256 MiB")]:
        assert problem in replay.run(link, "schemas", "import", f"{name}.zip", expect=1).stderr
    assert registry.seen == []

    assert "read-only" in replay.run(link, "schemas", "proxy", "--listen", f"{HOST}:0", expect=2).stderr
    assert "clusters.new.registry" in replay.run(config(), "schemas", "import", good, expect=2).stderr


def test_every_list_is_read_to_its_end(own, replay, config, m):
    source, target = own(ConfluentStandIn()), own(ConfluentStandIn())
    for hidden in "abc":
        source.add(hidden, 1, 1, '"int"')
    for number in range(1, 6):
        source.add(f"old-{m}-key", number, number, record(f"Key{number}", m) if number > 1 else '"int"')
    link = config(source.url, target.url, schemas="proxied")

    proxy, _ = start_proxy(replay, link)
    assert proxy.subjects() == [f"new-{m}-key"]
    assert proxy.get("/schemas/ids/1/versions") == [{"subject": f"new-{m}-key", "version": 1}]
    replay.run(link, "schemas", "export", "-o", "schemas.zip")
    replay.run(link, "schemas", "import", "schemas.zip")
    assert [(it["version"], it["id"]) for it in target.versions] == [(n, n) for n in range(1, 6)]


@pytest.mark.parametrize("path", ["", "/apis/ccompat/v6"])
def test_a_list_that_is_cut_short_is_not_taken_for_the_whole(own, replay, config, m, path):
    """As Apicurio looks behind a gateway that renames its routes, or hides its own API."""
    source = own(ConfluentStandIn(path))
    for number in range(1001):
        source.add(f"old-{m}-R{number}", 1, 1, '"int"')
    source.cap = 1000
    link = config(source.url, schemas="proxied")
    assert "exactly 1000" in replay.run(link, "schemas", "export", "-o", "schemas.zip", expect=1).stderr
    assert start_proxy(replay, link)[0].ask("GET", "/subjects").status_code == 502

    del source.versions[2:]
    done = replay.run(link, "schemas", "export", "-o", "schemas.zip")
    assert "2 subjects" in done.stdout and ("may be missed" in done.stderr) == bool(path)


def test_other_contexts_have_ids_of_their_own(own, replay, config, source, m):
    stand_in, target = own(ConfluentStandIn()), own(ConfluentStandIn())
    stand_in.add(f"old-{m}-key", 1, 1, '"int"')
    for context, text in [("a", '"string"'), ("b", '"bytes"')]:
        target.add(f":.{context}:new-{m}-key", 1, 1, text)
    link = config(stand_in.url, target.url)
    replay.run(link, "schemas", "export", "-o", "schemas.zip")
    replay.run(link, "schemas", "import", "schemas.zip")
    assert target.get(f"/subjects/new-{m}-key/versions/1")["id"] == 1

    # A file has one set of ids, so it can neither take from another context nor add to one.
    export = replay.run(config(target.url, subjects=[".*"]), "schemas", "export", "-o", "all.zip", expect=1)
    assert f":.a:new-{m}-key`: it is in another context" in export.stderr
    source.register(f":.a:{m}", record("Plain", m))
    link = config(source.url, target.url, subjects=[f".*{m}"])
    replay.run(link, "schemas", "export", "-o", "schemas.zip")
    assert "another context" in replay.run(link, "schemas", "import", "schemas.zip", expect=1).stderr
    assert len(target.versions) == 3


def test_one_schema_under_two_ids_is_not_blamed_on_the_target(own, replay, config, m):
    source, target = own(ConfluentStandIn()), own(ConfluentStandIn())
    source.add(f"old-{m}-key", 1, 1, '"int"')
    source.add(f"old-{m}-value", 1, 2, '"int"')
    link = config(source.url, target.url)
    replay.run(link, "schemas", "export", "-o", "schemas.zip")
    errors = replay.run(link, "schemas", "import", "schemas.zip", expect=1).stderr
    assert "repeat a schema of the file" in errors and "empty" not in errors
    assert target.versions == []
