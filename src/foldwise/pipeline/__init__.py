"""From a table to a tested model."""

from foldwise.pipeline.flow import audit, fit
from foldwise.pipeline.model import Audit, Model, load

__all__ = ["Audit", "Model", "audit", "fit", "load"]
