"""Reads the settings files of a folder that transformers saved."""

from pathlib import Path
from typing import Any

from jaxspeech.core.errors import InputError
from jaxspeech.io.text_files import read_json


def optional_settings(path: Path) -> dict[str, Any]:
    """Reads a JSON file of settings; empty if it does not exist."""
    return read_json(path) if path.is_file() else {}


def feature_extractor_settings(folder: Path) -> dict[str, Any]:
    """Reads the feature extractor's settings, which newer versions keep inside the processor's."""
    newer = optional_settings(path := folder / "processor_config.json").get("feature_extractor", {})
    if not isinstance(newer, dict):
        raise InputError(f"{path}: feature_extractor should be a section of keys")
    return optional_settings(folder / "preprocessor_config.json") | newer
