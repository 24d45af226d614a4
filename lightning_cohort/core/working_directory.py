"""Let a user's code import from the working directory, and keep libraries from doing so.

Libraries try optional packages such as `colorama`. If the directory were simply put on `sys.path`,
a file of that name in it would run.
"""

import dis
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import machinery
from pathlib import Path
from types import FrameType, ModuleType

_IMPORT_MACHINERY = ("importlib", "_frozen_importlib", __name__)
# Functions of jsonargparse, torch, numpy and yaml, which import what a user's file names
_IMPORT_BY_NAME = ("import_object", "find_class", "read_array", "find_python_name")


class _UserCodeFinder(machinery.FileFinder):
    def find_spec(self, name: str, target: ModuleType | None = None) -> machinery.ModuleSpec | None:
        spec = super().find_spec(name, target)
        return spec if spec and _is_for_user(sys._getframe()) else None


def _is_for_user(frame: FrameType) -> bool:
    """Whether the import under way was asked for by a recipe or by the user's own code."""
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(_IMPORT_MACHINERY):
        frame = frame.f_back
    file = Path(frame.f_code.co_filename)
    module = frame.f_globals.get("__name__", "")
    if module.partition(".")[0] == "lightning_cohort":
        return module == "lightning_cohort.core.code"  # Fingerprinting follows a user's imports.
    if {"site-packages", "dist-packages"}.intersection(file.parts):
        return frame.f_code.co_name in _IMPORT_BY_NAME
    if file.name.startswith("<frozen") or file.is_relative_to(sysconfig.get_path("stdlib")):
        # The standard library counts only where it imports by name for a caller, as pickle does.
        return frame.f_code.co_code[frame.f_lasti] != dis.opmap["IMPORT_NAME"]
    return True


@contextmanager
def importable_by_user_code() -> Iterator[None]:
    """A directory that is already on `sys.path`, as through PYTHONPATH, is left as it is."""
    folder = str(Path.cwd())
    if folder in sys.path:
        yield
        return
    sys.path.insert(0, folder)
    sys.path_importer_cache[folder] = _UserCodeFinder(
        folder,
        (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
        (machinery.SourceFileLoader, machinery.SOURCE_SUFFIXES),
    )
    try:
        yield
    finally:
        sys.path.remove(folder)
        del sys.path_importer_cache[folder]
