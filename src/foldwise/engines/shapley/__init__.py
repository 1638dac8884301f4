"""Exact Shapley values of sums of trees."""
