"""The frozen record of a run: all that is needed to predict, and all that was measured."""
