"""The part of abi-pin that a built package carries with it, under a private name of its own.

It imports only the standard library, and itself only relatively. A copy is frozen, so what it reads and
what it shares with other copies must never change shape. Licensed under the Apache License 2.0.
"""

__version__ = "0.3.0"
