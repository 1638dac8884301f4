"""Naive Bayes: tallies of each class's rows, and the log likelihoods that follow from them."""
