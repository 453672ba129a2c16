#!/bin/sh
# Writes the Python stubs to clstance/v1/. With --check, fails if the committed ones differ.
set -eu
cd "$(dirname "$0")/.."

# Stubs refuse a runtime older than their generator, so this is the oldest grpcio that
# pyproject.toml allows. It needs an older protobuf than we run, hence its own environment.
version=1.74.0
tools=build/grpcio-tools-$version
if ! "$tools/bin/python" -c "import grpc_tools" 2>/dev/null; then
    "${PYTHON:-python3}" -m venv "$tools"
    "$tools/bin/pip" install --quiet --disable-pip-version-check "grpcio-tools==$version"
fi

out=$(mktemp -d)
trap 'rm -r "$out"' EXIT
"$tools/bin/python" -m grpc_tools.protoc --proto_path=proto \
    --python_out="$out" --pyi_out="$out" --grpc_python_out="$out" clstance/v1/inference.proto

for stub in "$out"/clstance/v1/*; do
    if [ "${1:-}" != --check ]; then
        cp "$stub" clstance/v1/
    elif ! diff -u "clstance/v1/${stub##*/}" "$stub"; then
        echo "The stubs do not match the proto: run proto/generate.sh" >&2
        exit 1
    fi
done
