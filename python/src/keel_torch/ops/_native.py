"""Loads the compiled kernels, after making sure that this PyTorch can."""

import re
from importlib import resources

import torch


def _load() -> None:
    if tuple(map(int, re.findall(r"\d+", torch.__version__)[:2])) < (2, 10):
        raise ImportError(
            f"keel-torch needs PyTorch 2.10 or later, and this is {torch.__version__}. Run: pip install --upgrade torch"
        )
    library = resources.files("keel_torch.ops") / "libkeel_scans.so"
    if not library.is_file():
        raise ImportError(
            f"keel-torch's kernels are not built: there is no {library}. Install the package with pip, and import it "
            "from outside its source folder."
        )
    torch.ops.load_library(str(library))


_load()
plan, run, tolerance = torch.ops.keel._plan, torch.ops.keel._run, torch.ops.keel._tolerance
