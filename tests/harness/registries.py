"""Schema registries: the real Apicurio ones, and a stand-in for Confluent's."""

import json
import logging
import threading
from collections.abc import Sequence
from typing import Any, Self
from urllib.parse import quote

import requests
from flask import Flask, abort, make_response, redirect, request
from werkzeug.serving import make_server

from . import HOST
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

    def register(self, subject: str, schema: str, references: Sequence[Json] = ()) -> int:
        body = {"schema": schema, "references": list(references)}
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


def _refuse(code: int, message: str) -> Any:
    abort(make_response({"error_code": code, "message": message}, code // 100))


class ConfluentStandIn(Registry):
    """What Confluent documents of `IMPORT` mode, soft deletion and rules. It is not Confluent's code."""

    def __init__(self) -> None:
        self.versions: list[Json] = []
        self.modes: dict[str, str] = {}
        self.levels: dict[str | None, str] = {None: "BACKWARD"}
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
            ("/config", ["GET", "PUT"], self._config),
            ("/config/<subject>", ["GET", "PUT"], self._config),
            ("/mode/<subject>", ["GET", "PUT", "DELETE"], self._mode),
        ]:
            app.add_url_rule(rule, f"{methods} {rule}", view, methods=methods)  # type: ignore[arg-type]
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self._server = make_server(HOST, 0, app, threaded=True)
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        super().__init__(self._server.server_port, "")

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
        """In pages of two."""
        return sorted({it["subject"] for it in self._visible()})[int(request.args.get("offset", 0)) :][:2]

    def _numbers(self, subject: str) -> Any:
        return [it["version"] for it in self._visible(subject=subject)] or _refuse(40401, "no such subject")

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


def _respelled(schema: str) -> str:
    """The registry stores Avro's own rendering, in which a primitive type is a bare name."""
    return json.dumps(json.loads(schema), separators=(",", ":")).replace('{"type":"long"}', '"long"')
