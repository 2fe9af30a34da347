"""An OIDC token server on loopback, whose signed tokens the broker's `kafka_oidc` listener accepts."""

import base64
import json
import ssl
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Self

from . import HOST, Config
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
        body = request.rfile.read(int(request.headers["Content-Length"])).decode()
        self.requests.append((request.path, login, body))
        status = self.status if login == f"Basic {BASIC}" else 401
        # Like a careless server, it quotes what it was sent.
        refusal = {"error": "invalid_client", "error_description": login}
        answer = json.dumps({"access_token": self._issue()} if status == 200 else refusal).encode()
        request.send_response(status)
        request.send_header("Content-Type", "application/json")
        request.send_header("Content-Length", str(len(answer)))
        request.send_header("Location", "/elsewhere")
        request.end_headers()
        request.wfile.write(answer)

    def up(self) -> None:
        answer = self._answer

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                answer(self)

            def log_message(self, *_: object) -> None:
                pass

        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self._servers.folder / "both.pem")
        self._server = ThreadingHTTPServer((HOST, self.port), Handler)
        self._server.socket = context.wrap_socket(self._server.socket, True, do_handshake_on_connect=False)
        self.port = self._server.server_port
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()

    def down(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.down()
