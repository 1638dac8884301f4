from foldwise.decision.calibration_set import CalibrationSet as Evidence  # noqa: F401  # forward
