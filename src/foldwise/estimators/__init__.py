"""scikit-learn faces on the engines: validate, call an engine, expose attributes."""
