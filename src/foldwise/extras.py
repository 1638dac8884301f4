"""Parts that are installed on request."""

from importlib import import_module
from types import ModuleType

from foldwise.errors import InputError


def require(module: str, extra: str) -> ModuleType:
    """The module, or one line that says what to install."""
    try:
        return import_module(module)
    except ImportError as error:
        cure = f"In a clone of foldwise, run: pip install '.[{extra}]'"
        raise InputError(f"This needs the {extra} extra, and {module} is not installed. {cure}") from error
