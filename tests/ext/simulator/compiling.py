"""Builds the extension against the simulator, in build/simulator."""

import os
import re
import shlex
import shutil
import subprocess
import sysconfig
from pathlib import Path

from torch.utils import cpp_extension

from clstance_ext import build

HERE = Path(__file__).parent
FOLDER = HERE.parents[2] / "build/simulator"

REWRITES = {
    r"#include <(cuda_|cub/|c10/cuda/).*": "",
    r"(?s)<<<(.*?)>>>": r" % simulator::Launch(\1)",
    r'asm volatile\("prefetch.*': "",
    # The host code then takes CPU tensors for CUDA ones.
    r"\bis_(cpu|cuda)\(\)": lambda match: "is_cuda()" if match[1] == "cpu" else "is_cpu()",
    r'(impl\("\w+", c10::DispatchKey::)CUDA': r"\1CPU",  # operators that only CUDA has
}
COMMON = "-std=c++20 -fPIC -g1 -w -fvisibility=hidden -fno-strict-aliasing -Icsrc -Isimulator"
KERNELS = (
    "-O1 -D__CUDACC__ -include cuda.h -fsanitize=thread,alignment "
    "--param tsan-instrument-func-entry-exit=0"
)


def write(path, text):
    """Leaves an equal file alone, so that ninja compiles only what has changed."""
    if not path.exists() or path.read_text() != text:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def simulated_source(path):
    if path.name == "instructions.cuh":
        return '#include "common.cuh"\n#include "instructions.h"\n'
    text = path.read_text()
    for pattern, replacement in REWRITES.items():
        text = re.sub(pattern, replacement, text)
    return text


def stage():
    """Copies the sources, and returns each unit with its flags."""
    host = f"-O0 -DCLSTANCE_WITH_CUDA -DTORCH_EXTENSION_NAME={build.MODULE} -include host.h"
    units = {}
    for path in build.source_files():
        name = path.relative_to(build.SOURCES.parent)
        write(FOLDER / name, simulated_source(path))
        if path.suffix == ".cu":
            units[name] = KERNELS
        elif path.suffix == ".cpp" and path.parent.parent.name != "cpu":
            units[name] = host
    for path in sorted(HERE.glob("*.[ch]*")):
        write(FOLDER / "simulator" / path.name, path.read_text())
        if path.suffix != ".h":
            units[f"simulator/{path.name}"] = KERNELS if path.suffix == ".cu" else "-O2 -flto"
    return units


def build_library():
    units = stage()
    headers = [*cpp_extension.include_paths(), sysconfig.get_path("include")]
    includes = shlex.join(f"-isystem{folder}" for folder in headers)
    libraries = shlex.join(f"-L{folder}" for folder in cpp_extension.library_paths())
    libraries += " -lc10 -ltorch_cpu -ltorch_python"
    compiler = os.environ.get("CXX", "c++")
    lines = [
        "rule compile",
        f"  command = {compiler} {COMMON} {includes} $flags -MMD -MF $out.d -x c++ -c $in -o $out",
        "  depfile = $out.d",
        "rule link",
        f"  command = {compiler} -shared -flto $in {libraries} -o $out",
        *(f"build {unit}.o: compile {unit}\n  flags = {flags}" for unit, flags in units.items()),
        "build kernels.so: link " + " ".join(f"{unit}.o" for unit in units),
    ]
    write(FOLDER / "build.ninja", "\n".join(lines) + "\n")
    ninja = shutil.which("ninja", path=build.tool_path())
    subprocess.run([ninja, "--quiet", "-C", FOLDER], check=True)
    return FOLDER / "kernels.so"
