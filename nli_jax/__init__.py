"""Find where a natural language inference model breaks logic, and train it to stop.

The public names are those of `__init__.pyi`. Each is imported on first use, so that `--help` does not wait for JAX.
"""

import os

import lazy_loader

if "XLA_PYTHON_CLIENT_MEM_FRACTION" not in os.environ:  # else JAX takes 75% of a GPU that torch or stanza may share
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

__version__ = "0.2.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
