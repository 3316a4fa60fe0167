"""The adapter's names again, where some Horovod programs look for them, as in ``hvd.mpi_ops.Sum``."""

from distcore.torch import *  # noqa: F403
