#!/usr/bin/env bash
# Runs the kernels' tests under sanitizers, from the repository root:
#   tests/ext/sanitize.sh MODE [pytest arguments]
#   cpu         AddressSanitizer, with GCC on Linux
#   cuda        compute-sanitizer's memcheck, racecheck and initcheck
#   simulated   the CUDA kernels on the CPU, with the same three checks (tests/ext/simulator)
set -euo pipefail

device=${1:-}
shift || true
# Left out: tests that start processes of their own or exercise torch.compile, not the kernels.
pytest=("${PYTHON:-python3}" -m pytest -q --capture=sys -o testpaths=tests/ext)
skipped="build or install or training_loops or instruction_sets or fallback or compile or opcheck"
# Tests over billions of pairs would take racecheck or the simulator hours.
huge="two_to_the_31 or large or memory_grows or survive"
export CLSTANCE_REQUIRE_KERNELS=1 KINETO_LOG_LEVEL=6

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
    for tool in ${TOOLS:-memcheck racecheck initcheck}; do
        PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --tool "$tool" --error-exitcode 1 \
            "${pytest[@]}" -k "not (cpu or capture or $huge or $skipped)" "$@"
    done
    ;;
simulated)
    CUDA_VISIBLE_DEVICES="" "${pytest[@]}" -p tests.ext.simulator \
        -k "not (cuda or $huge or $skipped)" "$@"
    ;;
*)
    echo "usage: $0 cpu|cuda|simulated [pytest arguments]" >&2
    exit 2
    ;;
esac
