"""From a table to a tested model in seconds."""

import lazy_loader

# The names in `__init__.pyi` are imported on first use, so `foldwise --help` does not pay for Numba or scikit-learn.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
