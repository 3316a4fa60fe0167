"""Reading what a person saved or typed."""

import json
from urllib.parse import SplitResult, urlsplit

from abi_pin.core.errors import InputError
from abi_pin.core.log import without_credentials


def decode(content: bytes, errors: str = "strict") -> str:
    """PowerShell redirects in UTF-16, with or without a mark.

    JSON's rule tells the UTFs apart by their first bytes, so a bad byte or a cut later on cannot mislead it.
    A statistical detector takes such a log for a legacy code page, or gives up.
    """
    return content.decode(json.detect_encoding(content), errors)


def split_url(url: str) -> SplitResult:
    try:
        return urlsplit(url)
    except ValueError:
        raise InputError(f"{without_credentials(url)[:200]} is not a valid URL") from None
