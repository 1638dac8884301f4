"""The verdict on a run, and one HTML page from it or from models that are fitted already. Nothing is fitted here.

The names load on first use, so that a summary's verdict imports no templates.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
