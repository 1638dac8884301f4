"""Fitted multilayer perceptrons."""
