#!/bin/sh
# Installs the example's packages, then runs it against a real server and checks what it prints.
set -eu
cd "$(dirname "$0")"
npm install --no-package-lock --no-audit --no-fund --silent
cd ../..
"${PYTHON:-python3}" -m pytest -q tests/server/test_examples.py
