#!/usr/bin/env bash
# Runs the kernels' tests under sanitizers, from the repository root:
#   tests/ext/sanitize.sh cpu  [pytest arguments]    AddressSanitizer, with GCC on Linux
#   tests/ext/sanitize.sh cuda [pytest arguments]    compute-sanitizer's memcheck, racecheck, initcheck
set -euo pipefail

device=${1:-}
shift || true
# Left out: tests that start processes of their own or exercise torch.compile, not the kernels.
pytest=("${PYTHON:-python3}" -m pytest -q --capture=sys)
skipped="build or install or training_loops or instruction_sets or fallback or compile or opcheck"
[ $# -gt 0 ] || set -- tests/ext
export CLSTANCE_REQUIRE_KERNELS=1

case $device in
cpu)
    compiler=${CXX:-c++}
    # libstdc++ must be there from the start, or the sanitizer cannot intercept exceptions.
    CLSTANCE_CXXFLAGS="-fsanitize=address -fno-omit-frame-pointer -O1 -g1" \
        LD_PRELOAD="$($compiler -print-file-name=libasan.so) $($compiler -print-file-name=libstdc++.so)" \
        ASAN_OPTIONS=detect_leaks=0 CUDA_VISIBLE_DEVICES="" \
        "${pytest[@]}" -k "not ($skipped)" "$@"
    ;;
cuda)
    # Without torch's allocator each tensor is its own allocation, so an overrun cannot hide in a
    # neighbour. Graph capture needs that allocator.
    # Tests over billions of pairs would take racecheck hours.
    skipped+=" or capture or two_to_the_31 or large or memory_grows or survive"
    for tool in ${TOOLS:-memcheck racecheck initcheck}; do
        PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --tool "$tool" --error-exitcode 1 \
            "${pytest[@]}" -k "not (cpu or $skipped)" "$@"
    done
    ;;
*)
    echo "usage: $0 cpu|cuda [pytest arguments]" >&2
    exit 2
    ;;
esac
