"""TreeSHAP: exact Shapley values of sums of trees. `forest.py` has the method."""
