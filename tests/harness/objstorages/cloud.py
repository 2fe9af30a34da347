"""A bucket on MinIO and a container on Azurite. Both servers check signatures."""

import base64
import datetime
import hashlib
import hmac
import json
import uuid
from abc import abstractmethod
from functools import cached_property
from typing import Any
from urllib.parse import quote, urlencode
from xml.etree import ElementTree

import requests
from azure.storage.blob import ContainerClient, generate_container_sas

from .. import HOST, Config
from ..servers import Servers
from .base import ObjStorage

USER = "replay"
SECRET = "replay-secret"
WRONG_SECRET = "not-the-secret"


class Cloud(ObjStorage):
    """`keys` are part of every `config`, and so of the reference's client."""

    server: str

    def __init__(self, servers: Servers, **keys: Any) -> None:
        super().__init__()
        self.port = servers.port(self.server)
        self.name = f"test-{uuid.uuid4().hex[:12]}"
        self._keys = {"compression": "gzip"} | keys

    @abstractmethod
    def config(self, port: int | None = None, **keys: Any) -> Config:
        """`port` is that of a relay."""

    @abstractmethod
    def wrong_secret(self) -> Config:
        """Keys for `config`."""

    @abstractmethod
    def limited(self, *, may_write: bool) -> Config:
        """The block of a user who may read, and never delete."""

    @abstractmethod
    def names(self) -> set[str]:
        """Of all that can be read."""

    @abstractmethod
    def overwrite(self, name: str, stored: bytes) -> None: ...


class S3(Cloud):
    server = "s3"

    def config(self, port: int | None = None, **keys: Any) -> Config:
        block = {"cls": "s3", "host": HOST, "port": port or self.port, "secure": False}
        return block | {"container_name": self.name, "key": USER, "secret": SECRET} | self._keys | keys

    def wrong_secret(self) -> Config:
        return {"secret": WRONG_SECRET}

    def limited(self, *, may_write: bool) -> Config:
        actions = ["ListBucket", "GetObject", *(["PutObject", "AbortMultipartUpload"] if may_write else [])]
        form = {"Action": "AssumeRole", "Version": "2011-06-15", "Policy": self._policy(actions)}
        reply = self._call("POST", "/", body=urlencode(form).encode(), service="sts")
        fields = {"key": "AccessKeyId", "secret": "SecretAccessKey", "token": "SessionToken"}
        return self.config() | {key: _texts(reply, element)[0] for key, element in fields.items()}

    def make_public(self) -> None:
        policy = self._policy(["ListBucket", "GetObject"], Principal="*")
        self._call("PUT", f"/{self.name}", "policy=", policy.encode())

    def names(self) -> set[str]:
        return set(_texts(self._call("GET", f"/{self.name}"), "Key"))

    def has_unfinished_upload(self, name: str) -> bool:
        """Asked without a name, MinIO lists the uploads of other buckets too."""
        return bool(_texts(self._call("GET", f"/{self.name}", f"prefix={name}&uploads="), "UploadId"))

    def overwrite(self, name: str, stored: bytes) -> None:
        self._call("PUT", f"/{self.name}/{quote(name)}", body=stored)

    def remove_container(self) -> None:
        self._call("DELETE", f"/{self.name}", headers={"x-minio-force-delete": "true"}, allowed=404)

    def _create(self) -> None:
        self._call("PUT", f"/{self.name}")
        self._cleanup.callback(self.remove_container)

    def _policy(self, actions: list[str], **more: str) -> str:
        statement = {
            "Effect": "Allow",
            "Action": [f"s3:{action}" for action in actions],
            "Resource": [f"arn:aws:s3:::{self.name}", f"arn:aws:s3:::{self.name}/*"],
        }
        return json.dumps({"Version": "2012-10-17", "Statement": [statement | more]})

    def _call(
        self,
        method: str,
        path: str,
        query: str = "",
        body: bytes = b"",
        service: str = "s3",
        headers: dict[str, str] | None = None,
        allowed: int | None = None,
    ) -> bytes:
        """Signed here, as the reference's client knows neither policies nor temporary users."""
        now = datetime.datetime.now(datetime.UTC).strftime("%Y%m%dT%H%M%SZ")
        digest, scope = hashlib.sha256(body).hexdigest(), [now[:8], "us-east-1", service, "aws4_request"]
        signed = {"host": f"{HOST}:{self.port}", "x-amz-content-sha256": digest, "x-amz-date": now}
        signed |= headers or {}
        lines = [method, path, query, *map(":".join, signed.items()), "", ";".join(signed), digest]
        summary = hashlib.sha256("\n".join(lines).encode()).hexdigest()
        signature = f"AWS4{SECRET}".encode()
        for text in [*scope, "\n".join(["AWS4-HMAC-SHA256", now, "/".join(scope), summary])]:
            signature = hmac.digest(signature, text.encode(), "sha256")
        signed["authorization"] = (
            f"AWS4-HMAC-SHA256 Credential={USER}/{'/'.join(scope)}, "
            f"SignedHeaders={';'.join(signed)}, Signature={signature.hex()}"
        )
        signed |= {"content-type": "application/x-www-form-urlencoded"} if service == "sts" else {}
        reply = requests.request(method, f"http://{signed['host']}{path}?{query}", data=body, headers=signed)
        assert reply.ok or reply.status_code == allowed, reply.text
        return reply.content


class Azure(Cloud):
    server = "azurite"

    def config(self, port: int | None = None, **keys: Any) -> Config:
        block = {"cls": "azure", "connection_string": self._connection(port), "container_name": self.name}
        return block | self._keys | keys

    def wrong_secret(self) -> Config:
        return {"connection_string": self._connection(secret=WRONG_SECRET)}

    def limited(self, *, may_write: bool) -> Config:
        url = f"{self._endpoint()}/{self.name}?{self.signature('rw' if may_write else 'r')}"
        return {"cls": "azure", "container_url": url} | self._keys

    def signature(self, permissions: str, hours: int = 1) -> str:
        expiry = datetime.datetime.now(datetime.UTC) + datetime.timedelta(hours=hours)
        return generate_container_sas(USER, self.name, _key(SECRET), permission=permissions, expiry=expiry)

    def names(self) -> set[str]:
        return set(self._container.list_blob_names())

    def overwrite(self, name: str, stored: bytes) -> None:
        self._container.upload_blob(name, stored, overwrite=True)

    def remove_container(self) -> None:
        if self._container.exists():
            self._container.delete_container()

    def _create(self) -> None:
        self._cleanup.enter_context(self._container).create_container()
        self._cleanup.callback(self.remove_container)
        # Left to the garbage collector, it may be closed from within another client's event loop.
        self._cleanup.callback(self.reference.close)

    @cached_property
    def _container(self) -> ContainerClient:
        return ContainerClient.from_connection_string(self._connection(), self.name)

    def _endpoint(self, port: int | None = None) -> str:
        return f"http://{HOST}:{port or self.port}/{USER}"

    def _connection(self, port: int | None = None, secret: str = SECRET) -> str:
        return f"BlobEndpoint={self._endpoint(port)};AccountName={USER};AccountKey={_key(secret)}"


def _key(secret: str) -> str:
    return base64.b64encode(secret.encode()).decode()


def _texts(document: bytes, element: str) -> list[str]:
    return [found.text or "" for found in ElementTree.fromstring(document).iterfind(f".//{{*}}{element}")]
