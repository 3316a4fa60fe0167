"""Whether JSON or TOML that someone else wrote has the shape that its reader counts on."""

from __future__ import annotations

from typing import Any


def misfit(value: Any, shape: Any) -> str | None:
    """The path of the first part of `value` that differs from `shape`, such as `.wheels[2].url`.

    A shape is a type; `[shape]` for a list of any length; a tuple for a list of just those; `{str: shape}`
    for a table with any keys; or a table of shapes, where a key that ends in `?` may be absent.
    """
    if isinstance(shape, dict):
        return _of_table(value, shape) if isinstance(value, dict) else ""
    if not isinstance(shape, list | tuple):
        return None if isinstance(value, shape) else ""
    if not isinstance(value, list) or (isinstance(shape, tuple) and len(value) != len(shape)):
        return ""
    if shape == [str] and set(map(type, value)) <= {str}:
        return None  # A library may export a hundred thousand names.
    for number, item in enumerate(value):
        if (path := misfit(item, shape[number if isinstance(shape, tuple) else 0])) is not None:
            return f"[{number}]{path}"
    return None


def _of_table(value: dict[str, Any], shape: dict[Any, Any]) -> str | None:
    if str in shape:
        shape = {f"{key}?": shape[str] for key in value}
    for key, inner in shape.items():
        name = key.removesuffix("?")
        if name not in value:
            if name == key:
                return f".{name}"
        elif (path := misfit(value[name], inner)) is not None:
            return f".{name}{path}"
    return None
