"""Runs a notebook's installation as in Colab, with a file in place of the user's upload. CI installs this way.

python -I tests/colab.py PROJECT.zip
"""

import json
import shutil
import sys
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))


def run_first_cell(notebook, upload):
    cell = next(cell for cell in json.loads(notebook.read_text("utf-8"))["cells"] if cell["cell_type"] == "code")
    colab = SimpleNamespace(files=SimpleNamespace(upload=lambda: shutil.copy(upload, Path.cwd())))
    with mock.patch.dict(sys.modules, {"google.colab": colab}):
        exec("".join(cell["source"]), {})


if __name__ == "__main__":
    run_first_cell(NOTEBOOKS[0], Path(sys.argv[1]).resolve())
    print("Installed textrisk_tf", version("textrisk_tf"))
