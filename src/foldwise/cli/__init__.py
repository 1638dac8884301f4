"""The command line. Results go to stdout; progress, warnings and errors to stderr."""

import io
import sys
from collections.abc import Sequence

from foldwise.cli.commands import app
from foldwise.errors import InputError


def main(arguments: Sequence[str] | None = None) -> None:
    """Run one command. A user's mistake is a message and exit code 2."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a label need not fit the terminal's encoding
    try:
        app(arguments, prog_name="foldwise")
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        raise SystemExit(2) from None
