"""A package that loads each name only when it is used imports beside anything. So some names are tried."""

from __future__ import annotations

from collections.abc import Sequence

_SAMPLE = 16
_LEAST_SHARE = 0.25
"""One model or backend that needs a newer package does not make the whole release unfit."""

_CODE = r"""
import re, sys
lacking = re.compile(r"module '|No module named '\w+\.|cannot import name ")
for module in map(sys.modules.get, {modules}):
    names = sorted(name for name in map(str, getattr(module, "__all__", ())) if name not in vars(module))
    names = names[:: len(names) // {sample} + 1]
    failures = []
    for name in names:
        try:
            getattr(module, name)
        except Exception as error:
            while error.__cause__:
                error = error.__cause__
            is_stale = str(error).startswith("module %r has no attribute %r" % (module.__name__, name))
            if lacking.match(str(error)) and not is_stale:  # `__all__` may list names that are long gone.
                failures.append(error)
    if len(failures) >= max(2, len(names) * {share}):
        raise failures[0]
"""


def code(modules: Sequence[str]) -> str:
    """Python that fails if many names of the imported `modules` need a name that some module lacks."""
    return _CODE.format(modules=list(modules), sample=_SAMPLE, share=_LEAST_SHARE)
