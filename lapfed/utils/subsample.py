"""Look at some rows where all of them would take too long."""


def evenly(rows: int, most: int) -> slice:
    """Every nth of so many `rows`, with n just large enough to leave no more than `most`."""
    return slice(None, None, rows // most + 1)
