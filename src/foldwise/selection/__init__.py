"""Choosing a model: metrics, the plan, cross-validation and ranking."""
