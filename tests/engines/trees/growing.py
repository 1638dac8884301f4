"""One model at a time from `fit_many`."""

from dataclasses import replace

from foldwise.engines.trees.cart.training import fit_many


def grow_tree(data, settings, threads=1):
    return fit_many(data, [settings], threads)[0]


def grow_forest(data, settings, count, threads=1, **changes):
    return grow_tree(data, replace(settings, method="forest", n_estimators=count, **changes), threads)
