"""Tree ensembles, and the kernels that predict from them."""
