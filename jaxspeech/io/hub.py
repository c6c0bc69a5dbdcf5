"""Resolves a model's name (a path, a `gs://` address or a Hub id) to files on this machine."""

import os
import re
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any
from urllib.parse import quote

import huggingface_hub
import jax
from huggingface_hub import constants

from jaxspeech.core.errors import InputError, first_line
from jaxspeech.io.download_progress import announce_download, bar_options
from jaxspeech.io.files import cache_folder, user_path, write_atomic
from jaxspeech.io.names import HubId, hub_id
from jaxspeech.io.remote import fetched, fetched_file, is_remote
from jaxspeech.io.text_files import read_json
from jaxspeech.io.weights.adapter import ADAPTER_FILE
from jaxspeech.io.weights.funasr_checkpoints import ranked_checkpoints
from jaxspeech.io.weights.nemo_archive import NEMO_SUFFIX, only_nemo_file
from jaxspeech.io.weights.tensors import WEIGHT_FILES, holds_weights, language_files

_COMMIT = re.compile(r"[0-9a-f]{40}")
# Only files that jaxspeech reads are fetched, as a repository may also hold training logs or data lists.
_SMALL_FILES = (
    *("config.json", "vocabulary.json", "lm.json", "lm.arpa.gz", "sentencepiece.model"),
    *("vocab.json", "added_tokens.json", "special_tokens_map.json", "tokenizer.json", "*.index.json"),
    *("tokenizer_config.json", "preprocessor_config.json", "processor_config.json", "adapter_config.json"),
    *("configuration.json", "tokens.json", "bpe.model", "seg_dict", "generation_config.json", "merges.txt"),
)
_SMALL_FUNASR_FILES = ("config.yaml", "tokens.txt", "am.mvn")
# For each kind of weights, best first: the files that show it is there, and the files to fetch.
_WEIGHT_KINDS = (
    (WEIGHT_FILES[:2], ("model.safetensors", "model-*-of-*.safetensors")),
    (WEIGHT_FILES[2:], ("pytorch_model.bin", "pytorch_model-*-of-*.bin")),
)
# Without the weights beside them, these would make a folder look whole, or like an adapter.
_SIGNS_OF_WEIGHTS = ("*.index.json", "adapter_config.json")
_ADAPTERS = (ADAPTER_FILE, "adapter_model.safetensors", "adapter_model.bin")
# Change this folder's name whenever a note's content changes, or more kinds of files are fetched.
_NOTES = "hub-v2"
_FRESH_SECONDS = 24 * 3600


def resolve_model(name: str, check: Callable[[Path], object] = lambda folder: None) -> Path:
    """Resolves a path, `gs://` address or Hub id to a local folder, adapter, checkpoint or `.nemo` file.

    For a Hub model, the small files are downloaded first and `check` is called on their folder. It can raise
    to reject the model before the weights are downloaded.
    """
    path = user_path(name)
    if path.suffix == NEMO_SUFFIX and (is_remote(path) or path.is_file()):
        return fetched_file(path) if is_remote(path) else path
    if path.suffix == ".safetensors" or ranked_checkpoints([path.name]):
        if is_remote(path):
            return fetched(path.parent) / path.name
        if path.name not in WEIGHT_FILES and path.is_file():
            return path
    folder = resolve_folder(name, check)
    if (folder / "run.json").is_file():
        if not (folder / "model").is_dir():
            raise InputError(f"{folder}: this run has saved no model yet")
        folder = folder / "model"
    adapter = folder / ADAPTER_FILE
    return adapter if adapter.is_file() and not holds_weights(folder) else folder


def is_adapter_file(resolved: Path) -> bool:
    """Whether a model's local path is a jaxspeech LoRA adapter, which is a single `.safetensors` file."""
    return resolved.suffix == ".safetensors" and not resolved.is_dir()


def is_downloaded(folder: Path) -> bool:
    """Whether the folder is in the Hub's cache."""
    return folder.resolve().is_relative_to(_hub_cache())


def resolve_folder(name: str, check: Callable[[Path], object] = lambda folder: None) -> Path:
    """Returns a local folder for `name`, which is a path, a `gs://` address or a Hugging Face Hub id.

    For a Hub model, the small files are downloaded first and `check` is called on their folder. It can raise
    to reject the model before the weights are downloaded.
    """
    if not name.strip():
        raise InputError("the model's name is empty; give a folder or a Hub id")
    path = user_path(name)
    if is_remote(path):
        return fetched(path)
    try:
        if path.is_dir():
            return path
        if path.exists():
            raise InputError(f"model {name!r} is a file; give the folder that holds it")
    except OSError as error:
        raise InputError(f"model {name!r} cannot be read: {first_line(error)}") from error
    if (model := hub_id(name)) is None:
        forms = "owner/model or owner/model@revision"
        raise InputError(f"model {name!r} not found: no such folder, and not a Hub id like {forms}")
    if Path(str(model)).is_dir():  # A folder outranks the id that a short name stands for, too.
        return Path(str(model))
    if (owner := Path(model.repository).parent).is_dir():
        raise InputError(f"model {name!r} not found in the folder '{owner}' (the Hub was not asked)")
    return _recent_snapshot(model) or _fetch(model, check)


def fetch_beside(name: str, folder: Path, files: Sequence[str]) -> None:
    """Adds to a Hub model's cached `folder` the first of `files` that its repository has, if it has any.

    This does nothing if the folder holds one of them already, or if `name` is not a Hub model.
    """
    model = hub_id(name)
    if model is None or not is_downloaded(folder) or any((folder / file).exists() for file in files):
        return
    try:  # The listing decides, because a mirror's answer for a missing file looks like a lost connection.
        about = huggingface_hub.model_info(
            model.repository, timeout=constants.HF_HUB_ETAG_TIMEOUT, **_pin(model)
        )
    except Exception as error:  # the client lets its transport's errors through
        cause = f"is not in the cache, and could not be fetched from the Hub: {first_line(error)}"
        raise InputError(f"{files[0]} of model '{model}' {cause}") from error
    offered = {file.rfilename for file in about.siblings or ()}
    if best := next(filter(offered.__contains__, files), None):
        # The folder is named after its commit, so the file is of the same revision as the others.
        _download(model._replace(revision=folder.name), {best})


def _fetch(model: HubId, check: Callable[[Path], object]) -> Path:
    """Downloads a model from the Hub, or returns the cached copy, of any age, if the Hub does not answer."""
    repository, pin = model.repository, _pin(model)
    try:
        about = huggingface_hub.model_info(repository, timeout=constants.HF_HUB_ETAG_TIMEOUT, **pin)
    except Exception as error:  # the client lets its transport's errors through
        # Ignoring every file stops the library from insisting on those that are never fetched.
        with suppress(OSError, ValueError):
            copy = huggingface_hub.snapshot_download(
                repository, local_files_only=True, ignore_patterns="*", **pin
            )
            return Path(copy)
        raise _refusal(model, error) from error
    offered = [file.rfilename for file in about.siblings or () if "/" not in file.rfilename]
    small, weights = _wanted(model, offered)
    if len(folders := _download(model, small)) == 1:
        check(*folders)
    if len(folders) <= 1:
        announce_download(model, weights)
        folders |= _download(model, weights)
    if len(folders) > 1:
        raise InputError(f"model '{model}' changed on the Hub while it was fetched; try again")
    _note_snapshot(model, folder := folders.pop())
    return folder


def _wanted(model: HubId, offered: list[str]) -> tuple[set[str], set[str]]:
    """Chooses which of a repository's files to download: its small files, and one set of weights."""

    def matching(patterns: Iterable[str]) -> set[str]:
        return {file for pattern in patterns for file in offered if fnmatchcase(file, pattern)}

    small = matching(_SMALL_FILES)
    for markers, patterns in _WEIGHT_KINDS:
        if matching(markers) and (weights := matching(patterns)):
            return small - (late := matching(_SIGNS_OF_WEIGHTS)), weights | late
    folders = _download(model, matching(["configuration.json"]))
    listing = read_json(folders.pop() / "configuration.json").get("file_path_metas") if folders else None
    listed = listing.pop("init_param", None) if isinstance(listing, dict) else None
    if checkpoints := [listed] if listed in offered else ranked_checkpoints(offered):
        others = [name for name in jax.tree.leaves(listing) if name in offered]
        return small | matching(_SMALL_FUNASR_FILES) | {*others}, {*checkpoints[:1]}
    if adapters := matching(_ADAPTERS):  # jaxspeech's own adapter has its settings inside it.
        return (set(), small | adapters) if ADAPTER_FILE in adapters else (small, adapters)
    if archive := only_nemo_file(model, offered):
        return set(), {archive}
    wanted = "model.safetensors, pytorch_model.bin, model.pt or .nemo file"
    raise InputError(f"model '{model}' has no {wanted} on the Hub")


def _download(model: HubId, files: set[str]) -> set[Path]:
    """Downloads a model's `files` into the Hub cache, and returns the snapshot folders that hold them.

    There is more than one folder only if the files came from different revisions of the repository.
    """
    # File by file, because a mirror may lack the listing that `snapshot_download` needs.
    options = _pin(model) | bar_options()
    try:
        paths = [huggingface_hub.hf_hub_download(model.repository, file, **options) for file in sorted(files)]
    except Exception as error:  # the client lets its transport's and the file system's errors through
        raise _refusal(model, error) from error
    return {Path(path).parent for path in paths}


def _pin(model: HubId) -> dict[str, Any]:
    return {"revision": model.revision} if model.revision else {}


def _refusal(model: HubId, error: Exception) -> InputError:
    from huggingface_hub import errors  # imported late, because it imports the HTTP client

    if isinstance(error, errors.GatedRepoError):
        cause = "is gated; accept its terms on the Hub, then log in with hf auth login"
    elif isinstance(error, errors.RepositoryNotFoundError):
        cause = "not found: no such folder, and no such model on the Hub (a private one needs hf auth login)"
    elif isinstance(error, errors.RevisionNotFoundError):
        cause = f"not found: {model.repository} has no branch, tag or commit of that name on the Hub"
    else:
        cause = "is not a folder, is not in the cache, and could not be fetched from the Hub: "
        cause += first_line(error)
    return InputError(f"model '{model}' {cause}")


def _recent_snapshot(model: HubId) -> Path | None:
    """Returns a model's cached folder if it can be used without contacting the Hub, and otherwise None.

    The cached files must be unchanged, and the model either pinned to a commit or checked in the last day.
    """
    # The library keeps no such record, and its look-up imports its HTTP client, which slows every start.
    repository = _hub_cache() / f"models--{model.repository.replace('/', '--')}"
    revision, note = model.revision or "main", _note(model)
    with suppress(OSError, ValueError):
        pinned = _COMMIT.fullmatch(revision)
        commit = revision if pinned else (repository / "refs" / revision).read_text()
        folder = repository / "snapshots" / commit
        fresh = pinned or abs(time.time() - note.stat().st_mtime) < _FRESH_SECONDS
        if fresh and note.read_bytes() == _listing(folder):
            return folder
    return None


def _hub_cache() -> Path:
    return Path(constants.HF_HUB_CACHE).expanduser().resolve()


def _note_snapshot(model: HubId, folder: Path) -> None:
    """Records that a model's cached `folder` is up to date, so the Hub is not asked again for a day."""
    with suppress(OSError, ValueError):
        _note(model).parent.mkdir(parents=True, exist_ok=True)
        write_atomic(_note(model), _listing(folder))


def _note(model: HubId) -> Path:
    return cache_folder() / _NOTES / quote(str(model).replace("/", "--", 1), safe="@")


def _listing(folder: Path) -> bytes:
    # A language's file comes when it is first needed, which says nothing about the others' age.
    lasting = (path for path in folder.iterdir() if not any(map(path.match, language_files("*"))))
    files = sorted(f"{path.name} {path.stat().st_size}" for path in lasting)
    return os.fsencode("\n".join([str(folder.resolve()), *files]))
