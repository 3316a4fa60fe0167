"""Whether a package fits an environment, and why: the link check, weighed with the evidence."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from abi_pin.examine.judge.verdict import COMPATIBLE, INCOMPATIBLE, UNPROVEN, BinaryVerdict, Verdict

__all__ = ["COMPATIBLE", "INCOMPATIBLE", "UNPROVEN", "BinaryVerdict", "Verdict", "judge"]

if TYPE_CHECKING:
    from abi_pin.examine.judge.judgement import judge
else:

    def __getattr__(name: str) -> Any:
        """`probe` judges no package, and importing the judge would be a third of its time."""
        if name != "judge":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from abi_pin.examine.judge.judgement import judge

        return judge
