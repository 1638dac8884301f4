"""What follows a model's prediction: calibration, the decision rule, and conformal intervals and sets."""
