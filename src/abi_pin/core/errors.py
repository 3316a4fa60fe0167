"""What the library raises. The command line turns each into a message and an exit code."""

from __future__ import annotations


class AbiPinError(Exception):
    """The answer is no. `fix` is one command that would change that, where there is one."""

    exit_code = 1
    unbuilt = ""
    """The package whose build it stopped."""

    def __init__(self, message: str, fix: str | None = None) -> None:
        super().__init__(message)
        self.fix = fix


class InputError(AbiPinError):
    """Bad usage, or a file that is not what it claims to be."""

    exit_code = 2


class ExternalError(AbiPinError):
    """Something outside failed: the network, a compiler, an installer or the disk."""

    exit_code = 3


def as_failure(error: Exception) -> AbiPinError:
    if isinstance(error, AbiPinError):
        return error
    if isinstance(error, OSError):
        return ExternalError(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    return ExternalError(
        f"a bug in abi-pin: {type(error).__name__}: {error}. Run again with --debug to see where."
    )


def require_format(found: object, supported: int, what: str) -> None:
    """Refuse stored data whose format version this release cannot read."""
    if not isinstance(found, int) or found < 1:
        raise InputError(f"{what} has no valid format version")
    if found > supported:
        reader = "abi-pin" if __name__.startswith("abi_pin.") else "the package"
        raise InputError(
            f"{what} has format {found}, and this abi-pin reads up to {supported}: upgrade {reader}"
        )
