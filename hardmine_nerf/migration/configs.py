"""Settings that a stored config.yml holds under an earlier name."""

from typing import Any

_MODEL_SETTINGS = {"finest": "max_res", "width": "hidden_dim", "log2_table_size": "log2_hashmap_size"}


def migrate_model_settings(settings: dict[str, Any]) -> dict[str, Any]:
    return {_MODEL_SETTINGS.get(name, name): value for name, value in settings.items()}
