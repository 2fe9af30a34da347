"""Changes one stored value, as a bad disk, a bug or a slip of the hand would."""

import datetime
import random
import sqlite3
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any, cast

import psycopg
from psycopg import sql

from .storages import Cassandra, Postgresql

Column = tuple[str, str]
"""A table's name, and a column's."""

Row = dict[str, Any]

PARTS = {"directory_entry", "revision_parent", "snapshot_branch"}
NOT_OBJECTS = ("dbversion", "dbflavor", "dbmodule", "migration", "object_", "db_")


def other_value(chance: random.Random, value: Any, neighbours: list[Any]) -> Any:
    """That of another row, or else a near miss. The same if there is neither."""
    others = [it for it in neighbours if it != value]
    if others and (value is None or chance.random() < 0.5):
        return chance.choice(others)
    return _near(chance, value)


def _near(chance: random.Random, value: Any) -> Any:
    match value:
        case bool():
            return not value
        case int():
            return value + chance.choice([1, 1000])
        case bytes():
            return value[:-1] + bytes([value[-1] ^ 1]) if value else b"x"
        case str():
            return value[:-1] + ("0" if value[-1:] != "0" else "1")
        case datetime.datetime():
            return value + datetime.timedelta(seconds=1)
        case list() if value:
            return value[1:] if chance.random() < 0.5 else [_near(chance, value[0]), *value[1:]]
        case tuple() if hasattr(value, "_replace"):
            name = chance.choice(cast(Any, value)._fields)
            return value._replace(**{name: _near(chance, getattr(value, name))})
    return value


class PostgresqlDamage:
    def __init__(self, database: Postgresql) -> None:
        self._database = database

    def columns(self) -> list[Column]:
        found = self._database.query(
            "SELECT relname, attname FROM pg_attribute JOIN pg_class ON pg_class.oid = attrelid "
            "WHERE relnamespace = 'public'::regnamespace AND relkind = 'r' AND attnum > 0 "
            "AND NOT attisdropped ORDER BY 1, 2"
        )
        return [(table, column) for table, column in found if not table.startswith(NOT_OBJECTS)]

    def damage(self, chance: random.Random, table: str, column: str) -> bool:
        """False if the schema's constraints refused each try."""
        names = sql.Identifier(table), sql.Identifier(column)
        with self._database.connect() as connection:
            rows = connection.execute(sql.SQL("SELECT ctid, {1} FROM {0}").format(*names)).fetchall()
            for place, value in chance.sample(rows, min(len(rows), 10)):
                new = other_value(chance, value, [it for _, it in rows])
                try:
                    update = sql.SQL("UPDATE {} SET {} = %s WHERE ctid = %s").format(*names)
                    if new != value and connection.execute(update, [new, place]).rowcount:
                        return True
                except (psycopg.IntegrityError, psycopg.DataError):
                    continue
        return False

    def delete_other_objects(self) -> None:
        """Here they harm no other."""


def lose_long_values(database: Postgresql, table: str) -> None:
    """Empties its TOAST table, so that the server fails to read each row that has a value there."""
    ((toast,),) = database.query(
        "SELECT reltoastrelid::regclass::text FROM pg_class WHERE relname = %s", table
    )
    become = "UPDATE pg_class SET relkind = %s WHERE oid = %s::regclass"
    database.query(become, "r", toast)
    database.query(f"SET allow_system_table_mods = on; TRUNCATE {toast}")
    database.query(become, "t", toast)


class CassandraDamage:
    def __init__(self, keyspace: Cassandra) -> None:
        self._keyspace = keyspace
        found = keyspace.query(
            "SELECT table_name, column_name, kind FROM system_schema.columns WHERE keyspace_name = %s",
            keyspace.keyspace,
        )
        self._kinds = {(it["table_name"], it["column_name"]): it["kind"] for it in found}
        self._first_keys = {
            table: list(map(self._key_of(table), self._rows(table))) for table, _ in self.columns()
        }

    def columns(self) -> list[Column]:
        return sorted(it for it in self._kinds if not it[0].startswith(NOT_OBJECTS))

    def damage(self, chance: random.Random, table: str, column: str) -> bool:
        rows = self._rows(table)
        for row in chance.sample(rows, min(len(rows), 10)):
            new = other_value(chance, row[column], [it[column] for it in rows])
            if new == row[column]:
                continue
            self._delete(table, self._key_of(table)(row))
            insert = f"INSERT INTO {table} ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})"
            self._run(insert, (row | {column: new}).values())
            return True
        return False

    def delete_other_objects(self) -> None:
        """A row whose key is damaged is another object. A repair leaves it, and it may fail a list."""
        for table in self._first_keys.keys() - PARTS:
            for key in map(self._key_of(table), self._rows(table)):
                if key not in self._first_keys[table]:
                    self._delete(table, key)

    def _rows(self, table: str) -> list[Row]:
        return self._keyspace.query(f"SELECT * FROM {table}")

    def _key_of(self, table: str) -> Callable[[Row], Row]:
        return lambda row: {
            name: value for name, value in row.items() if self._kinds[table, name] != "regular"
        }

    def _delete(self, table: str, key: Row) -> None:
        self._run(f"DELETE FROM {table} WHERE {' AND '.join(f'{it} = ?' for it in key)}", key.values())

    def _run(self, statement: str, values: Any) -> None:
        session = self._keyspace._runner._session
        session.execute(session.prepare(statement), list(values))


def sqlite_rows(path: Path) -> dict[str, list[dict[str, Any]]]:
    """By table, in a fixed order."""
    with closing(sqlite3.connect(path)) as file:
        file.row_factory = sqlite3.Row
        tables = [name for (name,) in file.execute("SELECT name FROM sqlite_schema WHERE type = 'table'")]
        return {it: sorted(map(dict, file.execute(f"SELECT * FROM {it}")), key=repr) for it in tables}


def change_sqlite_row(path: Path, table: str, row: dict[str, Any], column: str, value: Any) -> None:
    with closing(sqlite3.connect(path)) as file, file:
        same = " AND ".join(f"{name} IS ?" for name in row)
        file.execute(f"UPDATE {table} SET {column} = ? WHERE {same}", [value, *row.values()])
