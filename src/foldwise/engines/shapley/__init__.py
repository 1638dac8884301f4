"""TreeSHAP: exact Shapley values of sums of trees."""
