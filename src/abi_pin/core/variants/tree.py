"""The source files of a project that its own backend builds.

Names rule out the usual leftovers even where git is not asked, as in an sdist.
"""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from fnmatch import fnmatch

from .ignored import is_ignored

_AT_THE_TOP = ("build", "dist", "wheels", "wheelhouse", "recipes", "PKG-INFO")
_ANYWHERE = (
    *(".*", "__pycache__", "*.egg-info", "*.pyc", "*.o", "*.so", "*.log"),
    *("*.whl", "*.conda", "*.tar.gz", "*.variants.json"),
)
# Each marks its folder as an environment, a build tree, a channel or an index.
_WITNESSES = ("pyvenv.cfg", "conda-meta", "CMakeCache.txt", "noarch/repodata.json", "simple/index.json")
_PROSE = ("readme*", "changelog*", "changes*", "history*", "news*", "*.md", "*.rst")
_NOT_PROSE = (".py", ".c", ".cc", ".cpp", ".cxx", ".cu", ".h", ".hpp", ".cuh", ".pyx", ".cmake")


def is_documentation(path: str) -> bool:
    """Whether editing it is taken to change no variant. Inside a package, such a file may be data."""
    top, _, rest = path.partition("/")
    if rest:
        return top in ("docs", "doc")
    return not top.endswith(_NOT_PROSE) and any(fnmatch(top.lower(), pattern) for pattern in _PROSE)


def source_files(root: str, exclude: Sequence[str] = (), ignored: Collection[str] = ()) -> list[str]:
    def is_source(path: str) -> bool:
        return not (
            any(fnmatch(os.path.basename(path), pattern) for pattern in _ANYWHERE)
            or any(fnmatch(path, pattern.rstrip("/")) for pattern in (*_AT_THE_TOP, *exclude))
            or any(os.path.exists(os.path.join(root, path, witness)) for witness in _WITNESSES)
            or is_ignored(path, ignored, root)
        )

    found: list[str] = []
    for folder, folders, names in os.walk(root):
        inside = "" if folder == root else os.path.relpath(folder, root) + "/"
        folders[:] = [name for name in folders if is_source(inside + name)]
        files = (inside + name for name in names if os.path.isfile(os.path.join(folder, name)))
        found += filter(is_source, files)
    return sorted(found)
