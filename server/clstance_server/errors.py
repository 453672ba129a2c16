"""Faults of a whole call that only a server has."""

from clstance.errors import ClstanceError


class UnauthenticatedError(ClstanceError):
    code = "UNAUTHENTICATED"


class UnavailableError(ClstanceError):
    code = "UNAVAILABLE"
