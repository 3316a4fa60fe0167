"""What git ignores in a project. Such a file is a secret or a leftover, and must never ship."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from fnmatch import fnmatch

from ..errors import ExternalError
from ..files import read_text

# A hook sets these for another repository, or for a commit under way.
_OF_A_HOOK = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX")
_LIST_IGNORED = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")


def is_in_checkout(root: str) -> bool:
    """An unpacked sdist may lie in somebody's checkout, and is no part of that."""
    marker = os.path.join(_upwards(root)[-1], ".git")
    # uv fences off its cache with an empty one, and that of a copied submodule leads nowhere.
    target = read_text(marker).removeprefix("gitdir:").strip()
    return os.path.isdir(os.path.join(os.path.dirname(marker), target) if target else marker)


def ignored_paths(root: str, but: Sequence[str] = ()) -> frozenset[str]:
    """Paths from `root`, with a slash after a folder's. Those that a glob in `but` matches are left out."""
    listed = _listed(root) if is_in_checkout(root) and not _is_left_out(root) else _by_ignore_files(root)
    return frozenset(path for entry in listed for path in _without(entry, but, root))


def is_ignored(path: str, ignored: Collection[str], root: str) -> bool:
    """A link ships as what it points to, so that counts too."""
    if not ignored:
        return False
    target = os.path.relpath(os.path.realpath(os.path.join(root, path)), os.path.realpath(root))
    for name in {os.path.normpath(path), target}:
        while name:
            if name in ignored or f"{name}/" in ignored:
                return True
            name = name.rpartition("/")[0]
    return False


def git(root: str, *arguments: str, given: str = "") -> list[str]:
    """What it prints, split at each NUL."""
    import subprocess

    variables = {name: value for name, value in os.environ.items() if name not in _OF_A_HOOK}
    command = ["git", "-c", "core.fsmonitor=false", *arguments]
    problem = f"cannot tell what git ignores in {root}"
    try:
        done = subprocess.run(command, cwd=root, env=variables, input=given.encode(), capture_output=True)
    except OSError as error:
        raise ExternalError(f"{problem}: cannot run git: {error.strerror}. Install it") from error
    if done.returncode not in (0, 1):  # With 1, `check-ignore` says no.
        raise ExternalError(f"{problem}: {os.fsdecode(done.stderr).strip().partition(chr(10))[0]}")
    return [os.fsdecode(word) for word in done.stdout.split(b"\0") if word]


def _upwards(root: str) -> list[str]:
    """Return `root` and the folders above it, as far as the top of a checkout or of an sdist."""
    folders = [os.path.realpath(root)]
    while folders[-1] != os.sep and not (_has(folders[-1], ".git") or _has(folders[-1], "PKG-INFO")):
        folders.append(os.path.dirname(folders[-1]))
    return folders


def _has(folder: str, name: str) -> bool:
    return os.path.exists(os.path.join(folder, name))


def _is_left_out(root: str, *repository: str) -> bool:
    """Whether the rules above it ignore all of it. Asked from inside, git also says so of `/*`."""
    if _has(root, ".git"):
        return False
    parent, name = os.path.split(os.path.realpath(root))
    return bool(git(parent, *repository, "check-ignore", "-z", "--stdin", given=f"./{name}"))


def _by_ignore_files(root: str) -> list[str]:
    """Return what the `.gitignore` files name where no checkout speaks for it, as in a Docker context."""
    import tempfile

    folders = _upwards(root)
    if _has(folders[-1], "PKG-INFO") and not _has(folders[-1], ".git"):
        return []  # An sdist holds what its maker chose.
    above = [folder for folder in reversed(folders[1:]) if _has(folder, ".gitignore")]
    if not above and not any(".gitignore" in names for _, _, names in os.walk(root)):
        return []
    with tempfile.TemporaryDirectory(prefix="abi-pin-") as empty:
        git(root, "init", "--quiet", "--bare", empty)
        repository = f"--git-dir={empty}"
        # Rules that leave all of the project out have nothing to say of its files.
        tops = (top for top in above if not _is_left_out(root, repository, f"--work-tree={top}"))
        return _listed(root, repository, f"--work-tree={next(tops, folders[0])}")


def _listed(root: str, *repository: str) -> list[str]:
    found = git(root, *repository, *_LIST_IGNORED)
    # git does not look inside a submodule, or another repository. It lists each as one entry.
    for entry in git(root, *repository, "ls-files", "-z", "--cached", "--others", "--exclude-standard"):
        inner = os.path.join(root, entry)
        if _has(inner, ".git") and not os.path.islink(inner):
            found += (os.path.join(entry, path) for path in _listed(inner))
    return found


def _without(path: str, globs: Sequence[str], root: str) -> list[str]:
    if any(fnmatch(path.rstrip("/"), glob.rstrip("/")) for glob in globs):
        return []
    fixed = [glob.partition("*")[0] for glob in globs]
    if not path.endswith("/") or not any(
        prefix.startswith(path) or path.startswith(prefix) for prefix in fixed
    ):
        return [path]
    inside = (
        path + entry.name + "/" * entry.is_dir(follow_symlinks=False)
        for entry in list(os.scandir(os.path.join(root, path)))
    )
    return [kept for entry in inside for kept in _without(entry, globs, root)]
