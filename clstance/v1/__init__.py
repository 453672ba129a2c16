"""The stubs that `proto/generate.sh` makes from the wire contract."""
