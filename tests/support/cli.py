"""Running the command line as a user does."""

import json
import sys

from support.environments import run


def abi_pin(*arguments, status=0, **options):
    """Run `abi-pin`, expecting this exit status (None: any) and no traceback."""
    result = run(sys.executable, "-m", "abi_pin", *arguments, check=False, **options)
    printed = f"abi-pin {arguments} exited {result.returncode}\n{result.stdout}{result.stderr}"
    assert status is None or result.returncode == status, printed
    assert "Traceback (most recent call last)" not in result.stderr, printed
    assert "a bug in abi-pin" not in result.stderr, printed
    return result


def report(*arguments, **options):
    """The JSON object that a command prints."""
    data = json.loads(abi_pin(*arguments, "--json", **options).stdout)
    assert data["schema"] == 1
    return data


def refusal(*arguments, status=2, **options):
    """The one line with which a command refuses its input."""
    result = abi_pin(*arguments, status=status, **options)
    (line,) = result.stderr.splitlines()
    assert not result.stdout
    return line
