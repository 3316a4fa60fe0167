"""Runs rattler-build on one recipe: `python -m THIS RECIPE OUT CHANNEL...`.

Its Python package has no command, and in abi-pin's own process it could be neither logged nor stopped.
"""

from __future__ import annotations

import sys

import rattler_build
from rattler_build.progress import SimpleProgressCallback


def build(recipe: str, out: str, *channels: str) -> None:
    rattler_build.Stage0Recipe.from_file(recipe).run_build(
        tool_config=rattler_build.ToolConfiguration(test_strategy="native"),  # The default skips the tests.
        output_dir=out,
        channels=list(channels),
        progress_callback=SimpleProgressCallback(),
    )


if __name__ == "__main__":
    build(*sys.argv[1:])
