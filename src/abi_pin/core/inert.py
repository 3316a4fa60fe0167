"""Keeping other people's text from passing for ours: names, symbols and versions come from any package."""

from __future__ import annotations


class Lines(str):
    """Text whose line ends are our own. Make it with `lines`: in any other text, a line end is spelt out."""

    __slots__ = ()


def lines(*texts: str) -> Lines:
    return Lines("\n".join(map(inert, texts)))


def inert(text: str) -> str:
    """`text` as one line that does not read as a command to type, unless it is `Lines`."""
    if isinstance(text, Lines):
        return text
    text = one_line(text)
    if text.lstrip().lower().startswith("fix:"):
        return text.replace(":", r"\x3a", 1)
    return text


def one_line(text: str) -> str:
    """`text` with line ends and all other control characters spelt out."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def quoted(name: str) -> str:
    """For a name that begins a line. One of several words could read as a sentence of ours."""
    if " " in name or not name.isprintable():
        return repr(name)
    return name
