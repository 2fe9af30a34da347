"""Empty, real storages, made by the reference. Each is a context manager that removes what it made."""

from .base import Storage
from .cassandra import Cassandra
from .postgresql import Postgresql
from .remote import Remote

__all__ = ["Cassandra", "Postgresql", "Remote", "Storage"]
