"""What a package imports to load the variant that fits the installed framework.

It looks among the installed variants, then in the user's cache, and then builds from the sources that
the package ships. Each file is link-checked before `dlopen`. It uses only the standard library, and
neither the network nor the database.
"""

from abi_pin.runtime.failure import LoadError
from abi_pin.runtime.loader import Loaded, load, select
from abi_pin.variants.selection import Selection

__all__ = ["LoadError", "Loaded", "Selection", "load", "select"]
