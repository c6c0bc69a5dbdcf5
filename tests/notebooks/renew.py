"""`python -m tests.notebooks.renew [NAME ...]` runs notebooks as they are, and stores their outputs."""

import re
import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient

FOLDER = Path(__file__).parents[2] / "notebooks"
# The zoo comes first, as it shows the training of the model that others use.
NAMES = [
    "model_zoo",
    "fine_tuning",
    "classifier",
    "whisper",
    "precision",
    "mean_of_means",
    "lf_mmi",
    "own_model",
]
_SPEEDS = re.compile(r", \d+:\d\d:\d\d left.*")


def read(name):
    return nbformat.read(FOLDER / f"{name}.ipynb", as_version=4)


def execute(notebook, folder):
    """In a kernel of its own, where a command that fails is an error."""
    arguments = ["--InteractiveShell.system_raise_on_error=True"]
    client = NotebookClient(notebook, extra_arguments=arguments, record_timing=False, coalesce_streams=True)
    return client.execute(cwd=str(folder))


def without_speeds(notebook):
    """The end of a progress line says only how busy the machine was."""
    for output in (output for cell in notebook.cells for output in cell.get("outputs", [])):
        if "text" in output:
            output.text = _SPEEDS.sub("", output.text.replace("\r\n", "\n"))
        elif output.get("data", {}).get("text/html", "").startswith("<progress"):
            output.data = {kind: _SPEEDS.sub("", text) for kind, text in output.data.items()}
    return notebook


if __name__ == "__main__":
    for name in sys.argv[1:] or NAMES:
        nbformat.write(without_speeds(execute(read(name), FOLDER)), FOLDER / f"{name}.ipynb")
