"""What the scripts in this folder share. Each runs on every rank of a job, in a framework's environment."""

import contextlib
import re
import sys

import distcore


@contextlib.contextmanager
def raises(pattern, kind=distcore.DistcoreError):
    try:
        yield
    except kind as error:
        assert re.search(pattern, str(error)), f"{pattern!r} is not in {error}"
    else:
        raise AssertionError(f"nothing was raised, where {pattern!r} was expected")


@contextlib.contextmanager
def collectives(count):
    """The block must run exactly this many collectives."""
    completed = distcore._core.library().dc_completed
    before = completed()
    yield
    assert completed() - before == count, f"{completed() - before} collectives ran, not {count}"


def run_checks(namespace):
    """Run each `check_*` function in order. A failure ends the job with its traceback."""
    checks = [function for name, function in namespace.items() if name.startswith("check_")]
    assert checks
    for check in checks:
        check()
    dc = namespace["dc"]
    sys.stdout.write(f"passed: rank {dc.rank()} of {dc.size()}: {dc.variant()} {dc.engine()}\n")
