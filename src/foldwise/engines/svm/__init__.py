"""Trainers of support vector machines: `fitting.fit_many` for kernel SVMs, and `linear.fit` for linear ones.

Here a kernel is the mathematical one, except in the decorator `@kernel`, which compiles a function.
"""
