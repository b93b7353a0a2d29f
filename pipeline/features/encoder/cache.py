"""An encoder's vectors, kept by a hash of their text in the user's cache.

SQLite commits each batch whole, and lets two processes share the file.
"""

import hashlib
import sqlite3
import zlib
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from functools import lru_cache
from itertools import batched, islice
from typing import Any, NamedTuple, override

import numpy as np
from numpy import ndarray

from pipeline.data.download import get_cache_directory

_SCHEMA = "CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, value BLOB, checksum INTEGER)"
_KEYS_PER_QUERY = 500
MAX_MEMORY_ENTRY_COUNT = 100_000
# These say nothing about the file's content. After any other error the file is deleted.
_TRANSIENT_ERRORS = ("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_FULL", "SQLITE_IOERR")


class CacheEntry(NamedTuple):
    key: bytes  # from `hash_text`
    vector: ndarray
    is_truncated: bool


def hash_text(text: str) -> bytes:
    return hashlib.blake2b(text.encode(errors="replace"), digest_size=16).digest()


class EmbeddingCache:
    """The vectors of the encoder `identity`. A damaged entry or file counts as missing."""

    def __init__(self, identity: str, dtype: str = "<f4") -> None:
        self.dtype = dtype
        self.path = get_cache_directory() / "encoded" / f"{hash_text(identity).hex()}.sqlite"

    def find(self, keys: Sequence[bytes]) -> list[CacheEntry]:
        """Return the intact entries among `keys`, in any order."""
        queries = []
        for batch in batched(keys, _KEYS_PER_QUERY, strict=False):
            markers = ",".join("?" * len(batch))
            query = f"SELECT key, value, checksum FROM vectors WHERE key IN ({markers})"
            queries.append((query, batch))
        return [
            CacheEntry(key, np.frombuffer(value[:-1], self.dtype), bool(value[-1]))
            for key, value, checksum in self._execute(queries)
            if isinstance(key, bytes) and isinstance(value, bytes)
            if zlib.crc32(key + value) == checksum
        ]

    def add(self, entries: Iterable[CacheEntry]) -> None:
        """Store the entries in one transaction, replacing any with the same keys."""
        statements = []
        for key, vector, is_truncated in entries:
            value = vector.astype(self.dtype).tobytes() + bytes([bool(is_truncated)])
            row = key, value, zlib.crc32(key + value)
            statements.append(("INSERT OR REPLACE INTO vectors VALUES (?, ?, ?)", row))
        self._execute(statements)

    def _execute(self, statements: Iterable[tuple[str, Sequence[Any]]]) -> list[tuple[Any, ...]]:
        """Run the statements in one transaction. Return their rows, or none after an error."""
        with suppress(OSError):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            try:
                with closing(sqlite3.connect(self.path, timeout=60)) as database, database:
                    database.execute(_SCHEMA)
                    return [row for statement in statements for row in database.execute(*statement)]
            except (sqlite3.Error, UnicodeDecodeError) as error:  # a message may quote the damage
                if not getattr(error, "sqlite_errorname", "").startswith(_TRANSIENT_ERRORS):
                    self.path.unlink()
        return []


class MemoryEmbeddingCache(EmbeddingCache):
    """Keeps the latest vectors in this process, so that cross-validation encodes a text once."""

    def __init__(self, identity: str) -> None:
        self._entries: dict[bytes, CacheEntry] = {}

    @override
    def find(self, keys: Sequence[bytes]) -> list[CacheEntry]:
        return [self._entries[key] for key in keys if key in self._entries]

    @override
    def add(self, entries: Iterable[CacheEntry]) -> None:
        self._entries |= {entry.key: entry for entry in entries}
        for key in list(islice(self._entries, max(0, len(self._entries) - MAX_MEMORY_ENTRY_COUNT))):
            del self._entries[key]


get_memory_cache = lru_cache(2)(MemoryEmbeddingCache)
