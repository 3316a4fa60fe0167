"""What git ignores in a project. Such a file is a secret or a leftover, and must never ship."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from fnmatch import fnmatch

from ..errors import ExternalError

# A hook sets these for another repository, or for a commit under way.
_OF_A_HOOK = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX")
_LIST_IGNORED = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")


def is_in_checkout(root: str) -> bool:
    """An unpacked sdist may lie in somebody's checkout, and is no part of that."""
    folder = os.path.realpath(root)
    while not os.path.exists(marker := os.path.join(folder, ".git")):
        if folder == os.path.dirname(folder) or os.path.exists(os.path.join(folder, "PKG-INFO")):
            return False
        folder = os.path.dirname(folder)
    return os.path.isdir(marker) or os.path.getsize(marker) > 0  # uv fences off its cache with an empty one.


def ignored_paths(root: str, but: Sequence[str] = ()) -> frozenset[str]:
    """Paths from `root`, with a slash after a folder's. Those that a glob in `but` matches are left out."""
    if not is_in_checkout(root):
        return frozenset()
    listed = _by_its_own_rules(root) if _is_left_out(root) else _listed(root)
    return frozenset(path for each in listed for path in _without(each, but, root))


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
        raise ExternalError(f"{problem}: cannot run git: {error.strerror}") from error
    if done.returncode not in (0, 1):  # With 1, `check-ignore` says no.
        raise ExternalError(f"{problem}: {os.fsdecode(done.stderr).strip().partition(chr(10))[0]}")
    return [os.fsdecode(word) for word in done.stdout.split(b"\0") if word]


def _is_left_out(root: str) -> bool:
    """Whether its checkout ignores all of it. Asked from inside, git also says so of a rule such as `/*`."""
    if os.path.exists(os.path.join(root, ".git")):
        return False
    parent, name = os.path.split(os.path.realpath(root))
    return bool(git(parent, "check-ignore", "-z", "--stdin", given=f"./{name}"))


def _by_its_own_rules(root: str) -> list[str]:
    import tempfile

    if not os.path.exists(os.path.join(root, ".gitignore")):
        return []
    with tempfile.TemporaryDirectory(prefix="abi-pin-") as empty:
        git(empty, "init", "--quiet", "--bare")
        return git(root, f"--git-dir={empty}", "--work-tree=.", *_LIST_IGNORED)


def _listed(root: str) -> list[str]:
    found = git(root, *_LIST_IGNORED)
    # git does not look inside a submodule, or another repository. It lists each as one entry.
    for entry in git(root, "ls-files", "-z", "--cached", "--others", "--exclude-standard"):
        if os.path.exists(os.path.join(root, entry, ".git")) and not os.path.islink(
            os.path.join(root, entry)
        ):
            found += (os.path.join(entry, path) for path in _listed(os.path.join(root, entry)))
    return found


def _without(path: str, globs: Sequence[str], root: str) -> list[str]:
    if any(fnmatch(path.rstrip("/"), glob.rstrip("/")) for glob in globs):
        return []
    fixed = [glob.partition("*")[0] for glob in globs]
    if not path.endswith("/") or not any(each.startswith(path) or path.startswith(each) for each in fixed):
        return [path]
    inside = (
        path + entry.name + "/" * entry.is_dir(follow_symlinks=False)
        for entry in list(os.scandir(os.path.join(root, path)))
    )
    return [kept for each in inside for kept in _without(each, globs, root)]
