"""Linear models, under scikit-learn's names."""
