"""Filler for names and messages."""

import random

WORDS = [
    "array",
    "buffer",
    "cache",
    "client",
    "codec",
    "config",
    "core",
    "cursor",
    "driver",
    "engine",
    "event",
    "filter",
    "format",
    "frame",
    "graph",
    "handler",
    "index",
    "layer",
    "lexer",
    "loader",
    "logger",
    "matrix",
    "model",
    "parser",
    "path",
    "plugin",
    "pool",
    "query",
    "queue",
    "reader",
    "render",
    "router",
    "schema",
    "server",
    "session",
    "signal",
    "socket",
    "stream",
    "table",
    "task",
    "token",
    "tree",
    "util",
    "value",
    "vector",
    "widget",
    "worker",
    "writer",
]
VERBS = ("Add", "Fix", "Remove", "Rename", "Document", "Test", "Simplify", "Speed up")
EXTENSIONS = ("c", "h", "py", "rs", "js", "md", "json", "toml")
SYLLABLES = ("ka", "lo", "mi", "ren", "so", "ta", "vé", "zu", "bor", "dan", "el", "fi")


def name(chance: random.Random) -> str:
    return "_".join(chance.choices(WORDS, k=chance.choice((1, 2, 2, 3))))


def file_name(chance: random.Random) -> bytes:
    return f"{name(chance)}.{chance.choice(EXTENSIONS)}".encode()


def commit_message(chance: random.Random) -> bytes:
    subject = f"{chance.choice(VERBS)} the {' '.join(chance.choices(WORDS, k=3))}\n"
    body = " ".join(chance.choices(WORDS, k=int(chance.expovariate(1 / 20))))
    return (f"{subject}\n{body}\n" if body else subject).encode()


def person(chance: random.Random) -> dict[str, bytes]:
    full = " ".join("".join(chance.choices(SYLLABLES, k=length)).title() for length in (2, 3)).encode()
    email = b"dev%d@example.org" % chance.getrandbits(32)
    return {"fullname": b"%s <%s>" % (full, email), "name": full, "email": email}
