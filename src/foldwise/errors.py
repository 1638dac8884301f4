"""The error that marks a user's mistake."""


class InputError(ValueError):
    """Bad input. The message names the cause and the cure in a line or two."""

    def _render_traceback_(self) -> list[str]:
        """What a notebook shows, in place of our frames."""
        return [f"InputError: {self}"]
