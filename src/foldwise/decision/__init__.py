"""From a model's predictions to what a user acts on: calibration, the decision rule and conformal bounds."""
