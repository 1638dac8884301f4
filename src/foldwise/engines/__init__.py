"""The numeric engines: arrays in, arrays out."""
