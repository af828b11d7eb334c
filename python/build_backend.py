"""scikit-build-core, which downloads a PyTorch to build against only if none is installed.

pip hides the installed packages from an isolated build, and a second PyTorch takes gigabytes. The stable ABI makes the
result the same with any release from 2.10 on. CMake runs this file to print the folder of the one to use.
"""

import site
import sys
import sysconfig
from importlib import metadata
from pathlib import Path
from typing import Any

from scikit_build_core import build
from scikit_build_core.build import build_editable, build_wheel, prepare_metadata_for_build_wheel

__all__ = ["build_editable", "build_wheel", "prepare_metadata_for_build_wheel"]


def installed_torch() -> Path | None:
    places = [*sys.path, sysconfig.get_path("platlib"), site.getusersitepackages()]
    for found in metadata.distributions(name="torch", path=places):
        folder = Path(str(found.locate_file("torch")))
        if tuple(map(int, found.version.split(".")[:2])) >= (2, 10) and (folder / "lib").is_dir():
            return folder
    return None


def get_requires_for_build_wheel(config_settings: dict[str, Any] | None = None) -> list[str]:
    return [*build.get_requires_for_build_wheel(config_settings), *([] if installed_torch() else ["torch>=2.10"])]


get_requires_for_build_editable = get_requires_for_build_wheel

if __name__ == "__main__":
    print(installed_torch() or "")
