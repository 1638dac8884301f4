"""Linear models: least squares, ridge, the elastic net and logistic regression, on dense or sparse rows."""
