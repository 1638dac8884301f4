"""The HTTP service. Its modules need the `serve` extra."""

MAX_BODY_MEGABYTES = 10.0
