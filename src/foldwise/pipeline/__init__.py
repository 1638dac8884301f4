"""From a table to a tested model."""

from foldwise.pipeline.flow import fit
from foldwise.pipeline.model import Model, load

__all__ = ["Model", "fit", "load"]
