"""The error that marks a user's mistake."""


class InputError(ValueError):
    """Bad input. The message names the cause and the cure in a line or two."""
