"""Fitting the encoders of `foldwise.models.encoders` on the training rows of one fold. `fitting` is the entry."""
