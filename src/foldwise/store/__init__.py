"""Files that we write: atomic replacement, and the data-only format of a fitted record."""
