"""An OIDC token server on loopback, whose signed tokens the broker's `kafka_oidc` listener accepts."""

import base64
import json
import subprocess
import time
from http.server import BaseHTTPRequestHandler
from typing import Self

from . import HOST, Config
from .http_server import HttpServer, body_of, respond
from .servers import Servers

CLIENT_ID = "replay"
CLIENT_SECRET = "token+secret/of:replay"
BASIC = base64.b64encode(f"{CLIENT_ID}:{CLIENT_SECRET}".encode()).decode()


def _encoded(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


class TokenServer:
    """Serves over TLS. Its attributes may be changed while it runs."""

    def __init__(self, servers: Servers, life: int = 3600) -> None:
        self.broker = servers.address("kafka_oidc")
        self.life = life
        self.audience = "kafka"
        self.digest = "sha256"
        """Any other makes the signatures wrong."""
        self.status = 200
        """Any other is given to everybody. A redirect leads to another path of this server."""
        self.requests: list[tuple[str, str, str]] = []
        """The path, authorization and body of each."""
        self.issued: list[str] = []
        self.port = 0
        self._servers = servers
        self.up()

    def login(self) -> Config:
        """The librdkafka properties of a client of `broker`."""
        return {
            "security.protocol": "SASL_PLAINTEXT",
            "sasl.mechanism": "OAUTHBEARER",
            "sasl.oauthbearer.method": "oidc",
            "sasl.oauthbearer.token.endpoint.url": f"https://{HOST}:{self.port}/token",
            "sasl.oauthbearer.client.id": CLIENT_ID,
            "sasl.oauthbearer.client.secret": CLIENT_SECRET,
            "https.ca.location": str(self._servers.certificate),
        }

    def _issue(self) -> str:
        now = int(time.time())
        header = {"alg": "RS256", "kid": "replay"}
        claims = {"sub": CLIENT_ID, "aud": self.audience, "iat": now, "exp": now + self.life}
        signed = ".".join(_encoded(json.dumps(part).encode()) for part in (header, claims))
        sign = ["openssl", "dgst", f"-{self.digest}", "-sign", str(self._servers.folder / "key.pem")]
        self.issued.append(f"{signed}.{_encoded(subprocess.check_output(sign, input=signed.encode()))}")
        return self.issued[-1]

    def _answer(self, request: BaseHTTPRequestHandler) -> None:
        login = request.headers["Authorization"]
        body = body_of(request).decode()
        self.requests.append((request.path, login, body))
        status = self.status if login == f"Basic {BASIC}" else 401
        # Like a careless server, it quotes what it was sent.
        refusal = {"error": "invalid_client", "error_description": login}
        answer = json.dumps({"access_token": self._issue()} if status == 200 else refusal).encode()
        # A connection that stayed open would outlive `down`.
        headers = {"content-type": "application/json", "location": "/elsewhere", "connection": "close"}
        respond(request, status, answer, headers)

    def up(self) -> None:
        self._server = HttpServer(self._answer, self._servers.certificate, port=self.port)
        self.port = self._server.port

    def down(self) -> None:
        self._server.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.down()
