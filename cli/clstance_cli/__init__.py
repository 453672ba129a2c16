"""The `clstance` command."""
