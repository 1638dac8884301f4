"""A small network for tables: piecewise-linear embeddings of the columns, then a multilayer perceptron."""
