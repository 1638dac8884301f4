"""Boosting on the device, with the signatures and results of the CPU's."""

from foldwise.engines.device.binning import bin_table
from foldwise.engines.device.boosting.grower import boost
from foldwise.engines.device.prediction import predict

__all__ = ["bin_table", "boost", "predict"]
