"""Tree models: one binning, one representation, one predictor."""
