"""Names for the values at a library's edge that a type checker cannot follow."""

from typing import Any

type Vector = Any  # a SIMD vector of `runtime.vectors`, or a scalar in its place; it exists only inside kernels
type Kernel = Any  # a Numba dispatcher
type SparseMatrix = Any  # any SciPy sparse array or matrix
type MatrixLike = Any  # what scikit-learn takes as X: an array, nested lists, a data frame or a sparse matrix
type TableLike = Any  # a path, an array, dicts, or a pandas, Polars, Arrow or Dask table
type ColumnLike = Any  # a column's name, or a list, array or series with one value for each row
