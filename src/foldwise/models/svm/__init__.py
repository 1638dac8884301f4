"""Kernel expansions, which are what a fitted SVM predicts from."""
