from foldwise.selection.context import CVResult as Validated  # noqa: F401  # forward
