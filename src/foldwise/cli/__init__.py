"""The command line. Results go to stdout; progress, warnings and errors to stderr."""

import sys
from collections.abc import Sequence

from foldwise.cli.commands import app
from foldwise.cli.stdout import checked_stdout
from foldwise.errors import InputError


def main(arguments: Sequence[str] | None = None) -> None:
    """Run one command. A user's mistake or a failed write is a message and exit code 2."""
    try:
        with checked_stdout():
            app(arguments, prog_name="foldwise")
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        raise SystemExit(2) from None
