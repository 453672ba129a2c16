"""The errors that users can cause, each with the gRPC status code that reports it."""


class ClstanceError(Exception):
    """A fault whose message is one line that names the cause and is safe to show."""

    code = "INTERNAL"


class InputError(ClstanceError, ValueError):
    """A text, file or setting that cannot be used as it is."""

    code = "INVALID_ARGUMENT"


class LimitError(InputError):
    """Input past a stated limit."""

    code = "RESOURCE_EXHAUSTED"


class ModelError(ClstanceError):
    """A model that cannot be found or opened."""

    code = "NOT_FOUND"
