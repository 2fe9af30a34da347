"""A config file as it is deployed, with nothing changed but its addresses and credentials."""

from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

import yaml

from . import HOST, Config
from .failures import Redis
from .journal import Journal
from .ports import free_port
from .servers import Servers
from .storages import Cassandra, Postgresql, Remote, Storage
from .storages.cassandra import login


class Deployment:
    """Starts what `file` names, and points `config` and `env` at it. Topics and groups count as addresses."""

    def __init__(self, file: Path, servers: Servers, folder: Path, cleanup: ExitStack) -> None:
        self.config: Config = yaml.safe_load(file.read_text())
        self.env: dict[str, str] = {}
        self.storage: Storage | None = None
        self.republished: Journal | None = None
        self.journal = cleanup.enter_context(Journal(servers, partitions=2))
        self.redis = cleanup.enter_context(Redis())
        self.redis_db = 0
        self._servers = servers
        self._folder = folder
        self._cleanup = cleanup

        self._point_layer(self.config["storage"])
        self._point_client(self.config["journal_client"])
        if reporter := self.config.get("replayer", {}).get("error_reporter"):
            self.redis_db = reporter.get("db", 0)
            reporter |= {"host": HOST, "port": self.redis.port}
            reporter.pop("password", None)
        assert "example.org" not in yaml.safe_dump(self.config), f"{file} has an address that is not replaced"

    def _point_client(self, client: Config) -> None:
        if client["cls"] != "kafka":
            return
        client |= {
            "brokers": [self.journal.broker],
            "prefix": self.journal.prefix,
            "group_id": self.journal.group,
        }
        properties = client.get("consumer_settings", {})
        for settings in (client, properties):
            if "sasl.username" in settings:
                secure = self.journal.secure()
                client["brokers"] = secure["brokers"]
                settings |= {
                    key: secure[key] for key in ("sasl.username", "sasl.password", "ssl.ca.location")
                }

    def _point_layer(self, layer: Config) -> None:
        keys = layer.get("args", layer)
        for inner in [*keys.get("steps", []), *filter(None, [keys.get("storage")])]:
            self._point_layer(inner)
        match layer["cls"]:
            case "postgresql" | "local":
                self._point_postgresql(keys)
            case "cassandra":
                self.storage = keyspace = self._cleanup.enter_context(Cassandra(self._servers))
                keys |= {"hosts": [HOST], "port": keyspace.port, "keyspace": keyspace.keyspace}
                keys["auth_provider"] = login()
                if tls := self.config.get("replayer", {}).get("cassandra", {}).get("tls"):
                    tls["ca_file"] = str(self._servers.certificate)
            case "remote":
                self._point_remote(keys)
        if "url" in keys.get("objstorage", {}):
            keys["objstorage"]["url"] = f"http://{HOST}:{free_port()}/"  # replay never calls it
        if (writer := keys.get("journal_writer")) and writer["cls"] == "kafka":
            self.republished = self._cleanup.enter_context(Journal(self._servers))
            self.republished.create()
            self.republished.create(("revision", "release"), privileged=True)
            writer |= {"brokers": [self.republished.broker], "prefix": self.republished.prefix}

    def _point_postgresql(self, keys: Config) -> None:
        self.storage = database = self._cleanup.enter_context(Postgresql(self._servers))
        pairs = [f"host={HOST}", f"port={database.port}", "user=postgres", f"dbname={database.name}"]
        if keys["db"].startswith("service="):
            services = self._folder / "pg_service.conf"
            services.write_text("\n".join([f"[{keys['db'].removeprefix('service=')}]", *pairs, ""]))
            self.env["PGSERVICEFILE"] = str(services)
        else:
            keys["db"] = database.uri() if "://" in keys["db"] else " ".join(pairs)

    def _point_remote(self, keys: Config) -> None:
        url = urlsplit(keys["url"])
        database = self._cleanup.enter_context(Postgresql(self._servers))
        self.storage = self._cleanup.enter_context(
            Remote(database, env={"SCRIPT_NAME": url.path.rstrip("/")})
        )
        keys["url"] = f"http://{HOST}:{self.storage.port}{url.path}"
