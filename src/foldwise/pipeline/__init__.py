"""From a table to a tested model. The names load on first use, so that predicting does not import the search."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
