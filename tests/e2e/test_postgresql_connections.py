"""Connection strings mean what they mean to libpq, which each case here is also put to."""

import subprocess

import pytest
from swh.model.model import Origin

from harness import HOST
from harness.ports import free_port
from harness.process import Process
from harness.servers import private_servers
from harness.storages import Postgresql
from harness.streams import write_stream
from harness.waiting import wait_until

PASSWORD = "s3cr:t p@ss"
ENCODED_PASSWORD = "s3cr%3At%20p%40ss"
RULES = """
host      all postgres    all trust
hostssl   all tls_only    all trust
hostnossl all plain_only  all trust
hostssl   all by_cert     all cert
host      all by_password all scram-sha-256
local     all by_password     scram-sha-256
host      all powerless   all trust
"""


@pytest.fixture(scope="module")
def database():
    with private_servers() as servers, Postgresql(servers, references=False) as database:
        folder = servers.folder
        subprocess.run(
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=by_cert"
            " -passout pass:s3cret-phrase -keyout client.key -out client.pem",
            shell=True,
            cwd=folder,
            check=True,
        )
        (folder / "services").write_text(
            f"[mirror]\nhost={HOST}\nport={database.port}\ndbname={database.name}\nuser=by_password\n"
        )
        (folder / "passwords").touch(0o600)
        (folder / "passwords").write_text(f"{HOST}:*:*:by_password:s3cr\\:t p@ss\n")
        (folder / "postgres/data/pg_hba.conf").write_text(RULES)
        database.query(f"""
            CREATE ROLE writer;
            GRANT SELECT, INSERT ON ALL TABLES IN SCHEMA public TO writer;
            GRANT USAGE ON ALL SEQUENCES IN SCHEMA public TO writer;
            CREATE USER tls_only IN ROLE writer;
            CREATE USER plain_only IN ROLE writer;
            CREATE USER by_cert IN ROLE writer;
            CREATE USER by_password IN ROLE writer PASSWORD '{PASSWORD}';
            CREATE USER powerless;
            GRANT SELECT, INSERT ON ALL TABLES IN SCHEMA public TO powerless""")
        database.query(f"ALTER SYSTEM SET ssl_ca_file = '{folder}/client.pem'")
        database.query("SELECT pg_reload_conf()")
        wait_until(lambda: database.query("SHOW ssl_ca_file")[0][0], "the server to reload")
        yield database


@pytest.fixture
def attempt(database, replay, tmp_path):
    """Stores one origin through `db`. Returns None, or the error that stopped the worker."""
    words = {
        "server": f"host={HOST} port={database.port} dbname={database.name}",
        "host": HOST,
        "port": database.port,
        "closed_port": free_port(),
        "name": database.name,
        "folder": database.servers.folder,
        "password": PASSWORD,
        "encoded_password": ENCODED_PASSWORD,
    }
    origin = Origin(url="https://example.org/")
    client = {"cls": "stream", "path": str(write_stream(tmp_path / "journal.msgpack", [origin]))}

    def attempt(db, env=None, libpq_connects=None):
        database.query("DELETE FROM origin")
        db = db.format(**words)
        env = {"HOME": str(tmp_path)} | {name: value.format(**words) for name, value in (env or {}).items()}
        job = {"storage": {"cls": "postgresql", "db": db}, "journal_client": client}
        worker = replay.run(job, "-l", "debug", env=env, expect=None)
        stored = database.count("origin") == 1
        assert worker.wait(expect=None) == (0 if stored else 1), worker.output
        assert "s3cr" not in worker.output
        with Process(["psql", "--no-psqlrc", "--no-password", "-c", "SELECT", db], env) as psql:
            assert (psql.wait(expect=None) == 0) == (libpq_connects or stored), psql.output + worker.output
        return None if stored else worker.stderr

    return attempt


def test_each_form_connects(attempt):
    variables = {"PGHOST": "{host}", "PGPORT": "{port}", "PGDATABASE": "{name}", "PGUSER": "by_password"}
    for db, env in [
        ("postgresql://by_password:{encoded_password}@{host}:{port}/{name}", {}),
        ("{server} user=by_password password='{password}' channel_binding=require", {}),
        ("service=mirror", {"PGSERVICEFILE": "{folder}/services", "PGPASSFILE": "{folder}/passwords"}),
        ("", variables | {"PGPASSWORD": "{password}"}),
        (
            "postgresql:///{name}?host={folder}/postgres&sslmode=require",
            variables | {"PGPASSWORD": "{password}"},
        ),
        (
            "postgresql://postgres@{host}:{closed_port},{host}:{port}/{name}?target_session_attrs=read-write",
            {},
        ),
    ]:
        assert attempt(db, env) is None, db


def test_each_sslmode_encrypts_and_verifies_as_it_should(attempt):
    trusted, untrusted = "sslrootcert={folder}/cert.pem", "sslrootcert={folder}/client.pem"
    other_name = "host=db.example.org hostaddr={host}"
    client_certificate = "sslcert={folder}/client.pem sslkey={folder}/client.key"
    for settings, error in [
        ("user=plain_only sslmode=disable", None),
        ("user=tls_only sslmode=disable", "no encryption"),
        ("user=tls_only sslmode=allow", None),
        ("user=tls_only", None),
        ("user=plain_only", None),
        ("user=tls_only sslmode=require", None),
        ("user=plain_only sslmode=require", "pg_hba.conf"),
        (f"user=tls_only sslmode=require {untrusted}", "certificate verify failed"),
        ("user=tls_only sslmode=verify-ca", "no file at `sslrootcert`"),
        (f"user=tls_only sslmode=verify-ca {trusted} {other_name}", None),
        (f"user=tls_only sslmode=verify-ca {untrusted}", "Check that `sslrootcert` holds"),
        (f"user=tls_only sslmode=verify-full {trusted}", None),
        (f"user=tls_only sslmode=verify-full {trusted} {other_name}", "hostname mismatch"),
        (f"user=by_cert {client_certificate} sslpassword=s3cret-phrase", None),
        (f"user=by_cert {client_certificate} sslpassword=s3cret-but-wrong", "as `sslkey`"),
        (
            "user=by_cert sslmode=require sslcert={folder}/cert.pem sslkey={folder}/key.pem",
            "trusts `sslcert`",
        ),
    ]:
        # Only `sslrootcert` says whom to trust.
        outcome = attempt("{server} " + settings, {"SSL_CERT_FILE": "{folder}/cert.pem"})
        assert outcome is None if error is None else error in outcome, f"{settings}: {outcome}"


def test_a_wrong_login_stops_the_worker_with_a_remedy(attempt):
    wrong = attempt("{server} user=by_password password=s3cret-but-wrong")
    assert "password authentication failed" in wrong and "PGPASSWORD" in wrong
    assert "password missing" in attempt("{server} user=by_password")
    assert "`absent` is in no readable file" in attempt("service=absent")
    assert "GRANT USAGE ON ALL SEQUENCES" in attempt("{server} user=powerless", libpq_connects=True)
