"""The wire contract, and the stubs that `proto/generate.sh` makes from it."""
