"""Prediction by Naive Bayes."""
