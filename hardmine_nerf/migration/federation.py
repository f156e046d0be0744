"""What federated runs of releases 0.1.0 and 0.2.0 stored.

0.1.0 had a kind of sparse message that today's coder can't hold exactly. A run that 0.2.0 resumed can have some too.
"""

import struct
import zlib
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hardmine_nerf.ops.layout import FEATURES, FieldLayout

State = dict[str, Any]

_MODEL = "_model._extra_state"
_HEADER, _WORD = struct.Struct("<4sBBIII"), struct.Struct("<I")
_DENSE, _OLD_SPARSE = 0, 2
_BASE_RES = 32


def migrate_federation(state: State) -> State:
    """The coordinator forgets downloads of the old kind. A client that lacks one then gets the whole model."""
    coordinator = {"aggregation": "average", "aggregator": {}, **state["coordinator"]}
    old = [index for index, download in enumerate(coordinator["downloads"]) if _is_old(download)]
    coordinator["downloads"] = coordinator["downloads"][max(old, default=-1) + 1 :]
    unexposed = torch.zeros(len(coordinator["traffic"]), 3)
    one_a_round = {"exchanges": coordinator["round"], "team_steps": state["steps"], "log_gains": unexposed}
    coordinator = {**one_a_round, "grades": torch.zeros((), dtype=torch.uint8), **coordinator}
    added: State = {"run_id": 0, "rounds": 0, "max_seconds": None, "captures": {}, "frames": []}
    state = {**added, "hull": torch.zeros(0, dtype=torch.uint8), **state, "coordinator": coordinator}
    return {**state, "agreement": state["agreement"][:4]}  # A fifth part had the outlines' bytes.


def migrate_client(state: State) -> State:
    """Its rounds were single exchanges, and it took what it had sent out of its own model."""
    trainee = {"importance": torch.zeros(()), **state["trainee"]} if "scene" in state["trainee"] else state["trainee"]
    return {"exchange": state.get("round"), "sent": state["global"][0], **state, "trainee": trainee}


def migrate_global_model(pipeline: State) -> State:
    """Call it once the scene's preset is migrated. The messages kept here give the viewer each client's model."""
    if "uploads" not in pipeline.get(_MODEL, ()):
        return pipeline

    def readable(message: Tensor) -> Tensor:
        return _as_dense(message, pipeline["_model.scene._extra_state"]["recipe"]) if _is_old(message) else message

    model = {"steps": 0, "trained_views": [], "log_gains": torch.zeros(0, 3), **pipeline[_MODEL]}
    model["download"] = readable(model["download"])
    model["uploads"] = {client: readable(upload) for client, upload in model["uploads"].items()}
    if "ranks" in model:  # 0.1.0's MLPs skipped no empty space.
        model.setdefault("allowed", torch.zeros(0, dtype=torch.uint8))
    return {**pipeline, _MODEL: model}


def _is_old(message: Tensor) -> bool:
    return len(message) > _HEADER.size and int(message[5]) == _OLD_SPARSE


def _as_dense(stored: Tensor, preset: State) -> Tensor:
    message, sections, at = stored.cpu().numpy().tobytes(), list[bytes](), _HEADER.size
    magic, version, _, round, rows, weight_count = _HEADER.unpack_from(message)
    while at < len(message) - _WORD.size:
        (length,), at = _WORD.unpack_from(message, at), at + _WORD.size
        sections.append(message[at : at + length])
        at += length
    level_steps, row_bits, row_multiples, matrix_steps, weight_multiples = sections
    grid = preset["num_levels"], preset["log2_hashmap_size"], _BASE_RES, preset["max_res"]
    layout = FieldLayout(*grid, preset["hidden_dim"], preset["colour_layers"])

    def steps(section: bytes, counts: list[int]) -> np.ndarray:
        return np.frombuffer(section, "<f4").repeat(counts)

    kept = np.unpackbits(np.frombuffer(zlib.decompress(row_bits), np.uint8), count=rows).view(bool)
    table = np.zeros((rows, FEATURES), "<f4")
    table[kept] = np.frombuffer(zlib.decompress(row_multiples), np.int8).reshape(-1, FEATURES)
    table *= steps(level_steps, [level.rows for level in layout.levels])[:, None]
    weights = np.frombuffer(zlib.decompress(weight_multiples), np.int8).astype("<f4")
    weights *= steps(matrix_steps, [outputs * inputs for outputs, inputs in layout.dense_shapes["weights"]])
    dense = bytearray(_HEADER.pack(magic, version, _DENSE, round, rows, weight_count))
    for part in (table, weights):
        dense += _WORD.pack(part.nbytes) + part.tobytes()
    dense += _WORD.pack(zlib.crc32(dense))
    return torch.frombuffer(dense, dtype=torch.uint8)
