"""Compile this engine's kernels."""

import numpy as np
import scipy.sparse

from foldwise.engines.bayes import categories, likelihoods, posterior
from foldwise.engines.bayes.blocks import table_of
from foldwise.engines.bayes.tallies import Labels, spreads_of


def warm_up() -> None:
    # A column this far from 0 makes sparse rows take their dense detour too.
    features, labels = 10_000 + np.eye(2), Labels(np.zeros(2, int), 1, None)
    for matrix in (features, scipy.sparse.csr_array(features)):
        table = table_of(matrix, 1)
        spreads, edges = spreads_of(table, labels, 1), categories.edges_of(categories.category_counts(table, 1), 1)
        logs = likelihoods.category_logs(categories.count_categories(table, labels, edges, 1), edges, 1.0)
        normal = likelihoods.normal_evidence(spreads.means, spreads.variances)
        for evidence in (normal, categories.CategoryEvidence(logs, edges)):
            posterior.conclude(table, evidence, np.zeros(1), posterior.CHOICE, 1)
