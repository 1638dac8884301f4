from foldwise.objectives.metrics import score_intervals as score_intervals  # forward
