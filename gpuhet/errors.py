"""The errors that gpuhet raises on purpose."""


class InputError(ValueError):
    """A file, column, value or setting cannot be used. The message names it."""
