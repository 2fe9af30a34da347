"""Schema registries: the real Apicurio ones, and a stand-in for Confluent's."""

import io
import json
import logging
import threading
import zipfile
from collections.abc import Sequence
from hashlib import sha256
from typing import Any, Self
from urllib.parse import quote
from uuid import uuid4

import requests
from flask import Flask, abort, make_response, redirect, request
from werkzeug.serving import make_server

from . import HOST
from .ports import free_port, listens
from .waiting import DEADLINE

APICURIO_PATH = "/apis/ccompat/v6"

Json = dict[str, Any]


class Registry:
    """A client of Confluent's API. At the end it deletes the subjects with `mark` in their names."""

    def __init__(self, port: int, path: str = APICURIO_PATH, mark: str | None = None) -> None:
        self.port = port
        self.url = f"http://{HOST}:{port}{path}"
        self.mark = mark
        self.session = requests.Session()
        self.session.trust_env = False

    def ask(self, method: str, path: str, body: Json | None = None) -> requests.Response:
        return self.session.request(
            method, self.url + path, json=body, timeout=DEADLINE, allow_redirects=False
        )

    def call(self, method: str, path: str, body: Json | None = None) -> Any:
        answer = self.ask(method, path, body)
        if answer.status_code != 200:
            raise AssertionError(f"{method} {path}: {answer.status_code} {answer.text}")
        return answer.json()

    def get(self, path: str) -> Any:
        return self.call("GET", path)

    def register(self, subject: str, schema: str, references: Sequence[Json] = (), **more: str) -> int:
        body = {"schema": schema, "references": list(references), **more}
        return int(self.call("POST", f"/subjects/{quote(subject, safe='')}/versions", body)["id"])

    def subjects(self) -> list[str]:
        return sorted(subject for subject in self.get("/subjects") if (self.mark or "") in subject)

    def contents(self) -> dict[str, list[Json]]:
        """Each subject's versions."""
        paths = {subject: f"/subjects/{quote(subject, safe='')}/versions" for subject in self.subjects()}
        return {name: [self.get(f"{path}/{n}") for n in self.get(path)] for name, path in paths.items()}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for subject in self.subjects() if self.mark else []:
            self.call("DELETE", f"/subjects/{quote(subject, safe='')}")


class Apicurio(Registry):
    """With its own API beside Confluent's. It deletes nothing at the end, so it is for private servers."""

    def __init__(self, port: int, confluent_api: str, own_api: str) -> None:
        super().__init__(port, f"/apis/ccompat/{confluent_api}")
        self.own_url = f"http://{HOST}:{port}/apis/registry/{own_api}"
        self.is_3 = own_api == "v3"

    def own(self, method: str, path: str, **more: Any) -> requests.Response:
        answer = self.session.request(method, self.own_url + path, timeout=DEADLINE, **more)
        if not answer.ok:
            raise AssertionError(f"{method} {path}: {answer.status_code} {answer.text}")
        return answer

    def set_state(self, subject: str, version: int, state: str) -> None:
        path = f"/groups/default/artifacts/{quote(subject, safe='')}/versions/{version}/state"
        self.own("PUT", path, json={"state": state})

    def set_legacy_ids(self, enabled: bool) -> None:
        name = f"{'apicurio' if self.is_3 else 'registry'}.ccompat.legacy-id-mode.enabled"
        self.own("PUT", f"/admin/config/properties/{name}", json={"value": json.dumps(enabled)})

    def free_id(self) -> int:
        """No schema has this id, or a higher one."""
        return self.register("ids", record("Probe", f"n{uuid4().hex}")) + 1

    def skip_ids_of(self, other: Self) -> None:
        """From now on it gives ids that are free on the other."""
        self.fill([], record("Skip", f"n{uuid4().hex}"), other.free_id())

    def fill(self, versions: Sequence[tuple[str, int]], schema: str, lowest_id: int = 0) -> int:
        """Adds these subjects' versions in one request, all with one new schema. Returns its id."""
        schema_id, packed = max(self.free_id(), lowest_id), io.BytesIO()
        content = {"contentId": schema_id, "contentHash": sha256(schema.encode()).hexdigest()}
        with zipfile.ZipFile(packed, "w") as file:
            file.writestr("m.Manifest.json", json.dumps({"exportVersion": "1.0", "systemVersion": "2.3"}))
            file.writestr("c.Content.json", json.dumps(content | {"artifactType": "AVRO"}))
            file.writestr("c.Content.data", schema)
            for place, (subject, number) in enumerate(versions):
                entry = {"artifactId": subject, "version": str(number), "versionId": number, "isLatest": True}
                entry |= {"contentId": schema_id, "artifactType": "AVRO", "state": "ENABLED"}
                file.writestr(f"{place:05}.ArtifactVersion.json", json.dumps(entry))
        headers = {"Content-Type": "application/zip", "X-Registry-Preserve-GlobalId": "false"}
        self.own("POST", "/admin/import?requireEmptyRegistry=false", data=packed.getvalue(), headers=headers)
        return schema_id


def record(name: str, namespace: str, **fields: Any) -> str:
    """An Avro schema."""
    listed = [{"name": field, "type": kind} for field, kind in fields.items()]
    return json.dumps({"type": "record", "name": name, "namespace": namespace, "fields": listed})


def reference_to(subject: str, name: str) -> Json:
    return {"name": name, "subject": subject, "version": 1}


def link_config(
    mark: str,
    old: str | None = None,
    new: str | None = None,
    brokers: Sequence[str] = (f"{HOST}:1", f"{HOST}:1"),
    **keys: Any,
) -> Json:
    """A link between the registries at two URLs. It takes the topic `old-MARK` as `new-MARK`."""
    clusters = {
        alias: {"brokers": [broker]} | ({"registry": url} if url else {})
        for alias, broker, url in zip((mark, "new"), brokers, (old, new), strict=True)
    }
    rename = {"type": "rename", "rename": {"remove_prefix": "old-", "add_prefix": "new-"}}
    link = {"source": mark, "target": "new", "topics": [mark], "groups": [], "topic_name_transform": rename}
    return {"mirror": {"clusters": clusters, "links": [link | keys]}}


def start_proxy(replay: Any, config: Json) -> tuple[Registry, Any]:
    """A client of the proxy, and its process."""
    port = free_port()
    process = replay.start(config, "schemas", "proxy", "--listen", f"{HOST}:{port}")
    process.wait_until(lambda: listens(port), "the proxy")
    return Registry(port, ""), process


def _refuse(code: int, message: str) -> Any:
    abort(make_response({"error_code": code, "message": message}, code // 100))


class ConfluentStandIn(Registry):
    """What Confluent documents of `IMPORT` mode, deletion, contexts and rules. It is not their code."""

    def __init__(self, path: str = "") -> None:
        self.versions: list[Json] = []
        self.modes: dict[str, str] = {}
        self.levels: dict[str | None, str] = {None: "BACKWARD"}
        self.cap: int | None = None
        """Where the list of subjects ends, whatever the offset, as Apicurio's does."""
        self.seen: list[tuple[str, str, str | None]] = []
        """The method, path and `Authorization` of each request."""
        self.faults: dict[tuple[str, str], int] = {}
        """The status to answer instead, by method and path. 302 leads to `/elsewhere`."""

        app = Flask(__name__)
        app.before_request(self._note)
        for rule, methods, view in [
            ("/subjects", ["GET"], self._subjects),
            ("/subjects/<subject>", ["POST"], self._look_up),
            ("/subjects/<subject>/versions", ["GET"], self._numbers),
            ("/subjects/<subject>/versions", ["POST"], self._import),
            ("/subjects/<subject>/versions/<int:number>", ["GET", "DELETE"], self._version),
            ("/schemas/ids/<int:schema_id>", ["GET"], self._schema),
            ("/schemas/ids/<int:schema_id>/versions", ["GET"], self._uses),
            ("/config", ["GET", "PUT"], self._config),
            ("/config/<subject>", ["GET", "PUT"], self._config),
            ("/mode/<subject>", ["GET", "PUT", "DELETE"], self._mode),
        ]:
            app.add_url_rule(path + rule, f"{methods} {rule}", view, methods=methods)  # type: ignore[arg-type]
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self._server = make_server(HOST, 0, app, threaded=True)
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        super().__init__(self._server.server_port, path)

    def add(self, subject: str, version: int, schema_id: int, schema: str, **more: Any) -> None:
        entry = {"subject": subject, "version": version, "id": schema_id, "schema": _respelled(schema)}
        self.versions.append(entry | more)

    def _note(self) -> Any:
        self.seen.append((request.method, request.path, request.headers.get("Authorization")))
        status = self.faults.get((request.method, request.path))
        if status == 302:
            return redirect(f"{self.url}/elsewhere")
        return _refuse(status * 100 + 1, "an injected fault") if status else None

    def _visible(self, **fields: Any) -> list[Json]:
        shown = (it for it in self.versions if request.args.get("deleted") == "true" or not it.get("deleted"))
        return [it for it in shown if fields.items() <= it.items()]

    def _subjects(self) -> list[str]:
        names = sorted({it["subject"] for it in self._visible()})
        return names[: self.cap] if self.cap else _page(names)

    def _numbers(self, subject: str) -> Any:
        numbers = [it["version"] for it in self._visible(subject=subject)]
        return _page(numbers or _refuse(40401, "no such subject"))

    def _uses(self, schema_id: int) -> Any:
        uses = [{key: it[key] for key in ("subject", "version")} for it in self._visible(id=schema_id)]
        return _page(uses or _refuse(40403, "no such schema"))

    def _version(self, subject: str, number: int) -> Any:
        (found,) = self._visible(subject=subject, version=number) or _refuse(40402, "no such version")
        if request.method == "DELETE":
            found["deleted"] = True
            return str(number)
        return {key: value for key, value in found.items() if key != "deleted"}

    def _look_up(self, subject: str) -> Any:
        text = _respelled(request.get_json()["schema"])
        return (self._visible(subject=subject, schema=text) or _refuse(40403, "no such schema"))[0]

    def _schema(self, schema_id: int) -> Any:
        found = [it for it in self.versions if it["id"] == schema_id] or _refuse(40403, "no such schema")
        found.sort(key=lambda it: it["subject"].startswith(":."))  # the default context comes first
        return {key: found[0][key] for key in ("schema", "schemaType", "references") if key in found[0]}

    def _import(self, subject: str) -> Any:
        body = request.get_json()
        if self.modes.get(subject) != "IMPORT":
            _refuse(42205, "the subject is not in import mode")
        for reference in body["references"]:
            if not self._visible(subject=reference["subject"], version=reference["version"]):
                _refuse(42201, "a reference is missing")
        self.add(subject, body["version"], body["id"], body["schema"], references=body["references"])
        return {"id": body["id"]}

    def _config(self, subject: str | None = None) -> Any:
        if request.method == "PUT":
            self.levels[subject] = request.get_json()["compatibility"]
            return request.get_json()
        return {"compatibilityLevel": self.levels.get(subject) or _refuse(40408, "no rule of its own")}

    def _mode(self, subject: str) -> Any:
        if request.method == "PUT":
            mode = request.get_json()["mode"]
            if mode == "IMPORT" and self._visible(subject=subject) and request.args.get("force") != "true":
                _refuse(42205, "the subject is not empty")
            self.modes[subject] = mode
        mode = self.modes.get(subject) or _refuse(40409, "no mode of its own")
        if request.method == "DELETE":
            del self.modes[subject]
        return {"mode": mode}

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()


def _page(items: list[Any]) -> list[Any]:
    """Lists come in pages of two."""
    return items[int(request.args.get("offset", 0)) :][:2]


def _respelled(schema: str) -> str:
    """The registry stores Avro's own rendering, in which a primitive type is a bare name."""
    return json.dumps(json.loads(schema), separators=(",", ":")).replace('{"type":"long"}', '"long"')
