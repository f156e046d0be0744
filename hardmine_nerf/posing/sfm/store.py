"""Features and matches on disk, from which a second try goes on."""

import sqlite3
import threading

import numpy as np

from hardmine_nerf.posing.request import Pair
from hardmine_nerf.posing.sfm.features import Features

_TABLES = """
PRAGMA synchronous = OFF;
CREATE TABLE IF NOT EXISTS features (image INTEGER PRIMARY KEY, pixels BLOB, descriptors BLOB);
CREATE TABLE IF NOT EXISTS matches (one, other, depth, indices BLOB, PRIMARY KEY (one, other, depth));
"""


class Store:
    """Any thread may use it. A pair's `depth` is the number of each image's features that were matched."""

    def __init__(self, path: str) -> None:
        self._connection = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
        self._connection.executescript(_TABLES)
        self._lock = threading.Lock()

    def pixels(self, image: int) -> np.ndarray | None:
        row = self._run("SELECT pixels FROM features WHERE image = ?", image)
        return row and np.frombuffer(row[0], np.float32).reshape(-1, 2).astype(float)

    def descriptors(self, image: int, depth: int) -> np.ndarray:
        row = self._run("SELECT descriptors FROM features WHERE image = ?", image)
        assert row is not None
        return np.frombuffer(row[0], np.uint8).reshape(-1, 128)[:depth]

    def add_features(self, image: int, features: Features) -> None:
        self._run("INSERT INTO features VALUES (?, ?, ?)", image, *(each.tobytes() for each in features))

    def matches(self, pair: Pair, depth: int) -> np.ndarray | None:
        row = self._run("SELECT indices FROM matches WHERE one = ? AND other = ? AND depth = ?", *pair, depth)
        return row and np.frombuffer(row[0], np.uint16).reshape(-1, 2)

    def add_matches(self, pair: Pair, depth: int, matches: np.ndarray) -> None:
        self._run("INSERT INTO matches VALUES (?, ?, ?, ?)", *pair, depth, matches.tobytes())

    def _run(self, statement: str, *values: int | bytes) -> tuple[bytes] | None:
        with self._lock:
            return self._connection.execute(statement, values).fetchone()
