class UserError(Exception):
    """An error that the user can fix. The command line shows it as one line, with no traceback."""

    def __str__(self) -> str:
        return " ".join(super().__str__().splitlines())  # a library's own message may have several
