"""Installing a package of the system's. An import that finds no compiler says how."""

from __future__ import annotations

import os
import shlex
from collections.abc import Sequence

from .files import list_folder


def from_the_system(debian: Sequence[str], fedora: Sequence[str]) -> str:
    """Return the command that installs these, by their names in the one or the other family."""
    commands = [["dnf", "install", *fedora] if is_for_dnf() else ["apt-get", "install", *debian]]
    # A container's image has no lists of packages, and without them apt-get finds nothing.
    if not is_for_dnf() and not any("_Packages" in name for name in list_folder("/var/lib/apt/lists")):
        commands.insert(0, ["apt-get", "update"])
    return " && ".join(shlex.join(words if os.geteuid() == 0 else ["sudo", *words]) for words in commands)


def is_for_dnf() -> bool:
    """Whether dnf manages this system. Debian has a package of it too."""
    return os.path.exists("/usr/bin/dnf") and not os.path.exists("/etc/debian_version")
