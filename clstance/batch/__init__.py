"""Scoring whole files: here, on a server or on a Ray cluster, resuming after an interruption."""

from clstance.batch.inputs import CrossInput, FileInput, Input, TypedInput
from clstance.batch.job import BatchJob, Tally
from clstance.batch.scorers import Settings

__all__ = ["BatchJob", "CrossInput", "FileInput", "Input", "Settings", "Tally", "TypedInput"]
