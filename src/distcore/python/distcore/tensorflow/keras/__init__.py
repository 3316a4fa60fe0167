"""distcore for Keras: ``import distcore.tensorflow.keras as dc``. It adds callbacks to its parent."""

# ruff: noqa: F403

import distcore.tensorflow
from distcore.tensorflow import *
from distcore.tensorflow.keras import callbacks

__all__ = ["callbacks"]
__all__ += distcore.tensorflow.__all__
