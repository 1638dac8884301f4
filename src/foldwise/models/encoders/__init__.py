"""Fitted encoders, which turn inputs into the matrix that a predictor takes."""
