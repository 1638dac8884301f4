"""Everything that a saved model needs to predict, and nothing that trains one."""
