"""Shows the progress of downloads from the Hugging Face Hub, on a terminal, in a notebook and in a log."""

import logging
import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import huggingface_hub

from jaxspeech.io.names import HubId, download_size

_log = logging.getLogger(__name__)

_LARGE_BYTES = 50_000_000


def announce_download(model: HubId, files: Iterable[str]) -> None:
    """Logs the name of a model and the size of its `files` that are not cached yet, if that size is large."""
    with suppress(Exception):  # If the Hub fails, the download itself says why.
        plans = [
            huggingface_hub.hf_hub_download(model.repository, file, revision=model.revision, dry_run=True)
            for file in files
        ]
        if (size := sum(plan.file_size or 0 for plan in plans if plan.will_download)) >= _LARGE_BYTES:
            # A program that has not set up logging shows only warnings, and would seem to hang.
            level = logging.INFO if _log.isEnabledFor(logging.INFO) else logging.WARNING
            _log.log(level, "downloading %s (%s) from the Hugging Face Hub", model, download_size(size))


def bar_options() -> dict[str, Any]:
    """Returns the keywords that make `hf_hub_download` draw its progress bars in a notebook.

    By itself it draws them on a terminal, but in a notebook only if ipywidgets is installed.
    """
    if not type(sys.stderr).__module__.startswith("ipykernel"):
        return {}
    from huggingface_hub.utils.tqdm import tqdm

    class NotebookBar(tqdm):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options | {"disable": False})  # type: ignore[no-untyped-call]

    return {"tqdm_class": NotebookBar}
