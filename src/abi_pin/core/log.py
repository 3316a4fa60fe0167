"""The debug log: each request, command and decision, on the standard logger `abi_pin`."""

from __future__ import annotations

import sys

LOGGER = "abi_pin"
HIDDEN = "****"


def debug(message: str, *arguments: object) -> None:
    # Whoever listens has imported `logging`. For anyone else, that import is a tenth of a quick command.
    if logging := sys.modules.get("logging"):
        logger = logging.getLogger(LOGGER)
        if logger.isEnabledFor(logging.DEBUG):
            logger.debug("%s", without_credentials(message % arguments))


def without_credentials(text: str) -> str:
    """`text` with the login, the conda token and the query of every URL in it hidden."""
    import re

    # A password may hold a slash. Digits alone before one are a port.
    text = re.sub(r"(?<=://)(?:[^/\s]+|[^/\s:]+:(?!\d*/)[^\s@]{1,200})@", f"{HIDDEN}@", text)
    text = re.sub(r"(://[^/\s]+/t/)[^/\s]+/", rf"\1{HIDDEN}/", text)
    return re.sub(r"""(https?://[^?\s]{1,2000}\?)[^\s'"]+""", rf"\1{HIDDEN}", text)
