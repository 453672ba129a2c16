"""Compiles the kernels, and finds the builds that are finished.

A build is one file, `<folder>/<key>/<target>.so`. The key covers the sources, the flags, torch and
Python; the target is `cpu` or the GPU architectures, such as `sm_80-sm_90`.
"""

import hashlib
import json
import logging
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Sequence
from pathlib import Path

import torch

logger = logging.getLogger("clstance_ext")

MODULE = "clstance_kernels"
PACKAGE = Path(__file__).resolve().parent
SOURCES = (PACKAGE if (PACKAGE / "csrc").is_dir() else PACKAGE.parent) / "csrc"
# Builds made ahead of time, by setup.py and by `clstance build`. pip would leave the latter behind
# in the package, and its bare folder would then hide a later editable install.
IN_PACKAGE = PACKAGE / "prebuilt"
IN_ENVIRONMENT = Path(sys.prefix, "share", "clstance", "kernels")
OLDEST_GPU = 80

# Without OpenMP, at::parallel_for runs on one thread. Apple's compiler has only its SIMD part.
OPENMP = "-fopenmp-simd" if sys.platform == "darwin" else "-fopenmp"
CXX_FLAGS = [
    "-std=c++20",
    "-O3",
    OPENMP,
    "-fvisibility=hidden",
    # These let loops vectorise and, unlike -ffast-math, keep NaN and the order of sums.
    "-ffp-contract=fast",
    "-fno-math-errno",
    "-fno-trapping-math",
    "-Wno-psabi",
]
NVCC_FLAGS = ["-std=c++20", "-O3", "-lineinfo", "--expt-relaxed-constexpr", "--threads=0"]

# Runs in a process of its own, so that the caller's environment and threads are left alone and a
# library that cannot be loaded is never published.
COMPILE = (
    "import json, sys; from torch.utils.cpp_extension import load; load(**json.load(sys.stdin))"
)


class KernelError(RuntimeError):
    """The compiled kernels cannot be had. The message is one line that names the cure."""


def kernels_required() -> bool:
    """Whether falling back to the PyTorch definitions is an error."""
    return os.environ.get("CLSTANCE_REQUIRE_KERNELS", "") not in {"", "0"}


def cache_folder() -> Path:
    """Where builds made at first use are kept."""
    if chosen := os.environ.get("CLSTANCE_KERNEL_CACHE"):
        return Path(chosen).absolute()
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(caches, "clstance", "kernels").absolute()


def extra_flags() -> list[str]:
    return shlex.split(os.environ.get("CLSTANCE_CXXFLAGS", ""))


def source_files() -> list[Path]:
    return sorted(p for p in SOURCES.rglob("[!.]*") if p.suffix in {".cpp", ".h", ".cu", ".cuh"})


def build_key() -> str:
    python = sysconfig.get_config_var("EXT_SUFFIX")
    versions = [torch.__version__, torch.version.git_version, torch.version.cuda, python]
    digest = hashlib.sha256(repr([versions, CXX_FLAGS, NVCC_FLAGS, extra_flags()]).encode())
    for path in source_files():
        digest.update(f"\0{path.relative_to(SOURCES)}\0".encode() + path.read_bytes())
    return digest.hexdigest()[:20]


def wanted_architectures() -> list[int]:
    """Those in TORCH_CUDA_ARCH_LIST, or else those of the visible GPUs; 90 stands for sm_90."""
    if torch.version.cuda is None:
        return []
    listed = re.findall(r"(\d+)\.(\d)", os.environ.get("TORCH_CUDA_ARCH_LIST", ""))
    found = listed or map(torch.cuda.get_device_capability, range(torch.cuda.device_count()))
    numbers = {10 * int(major) + int(minor) for major, minor in found}
    return sorted(number for number in numbers if number >= OLDEST_GPU)


def architectures_of(library: Path) -> list[int]:
    return [int(number) for number in re.findall(r"sm_(\d+)", library.stem)]


def runs_on(library: Path, architecture: int) -> bool:
    """Machine code runs on GPUs of its own major version and the same or a later minor one."""
    return any(
        built // 10 == architecture // 10 and built <= architecture
        for built in architectures_of(library)
    )


def find_finished(key: str, architectures: Sequence[int], folders: Sequence[Path]) -> Path | None:
    for folder in folders:
        if not os.access(folder / key, os.R_OK):
            continue
        for library in sorted((folder / key).glob("*.so")):
            if all(runs_on(library, architecture) for architecture in architectures):
                return library
    return None


def tool_path() -> str:
    """PATH, after the interpreter's own folder: its environment may not be activated."""
    return os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])


def find_cuda_toolkit() -> Path | None:
    """A folder with nvcc and its headers. The nvcc on PATH may be only a script that calls it."""
    if chosen := os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH"):
        homes = [Path(chosen)]
    else:
        nvcc = shutil.which("nvcc", path=tool_path())
        homes = [*([Path(nvcc).resolve().parents[1]] if nvcc else []), Path("/usr/local/cuda")]
    needed = ["bin/nvcc", "include/cuda_runtime_api.h"]
    return next((home for home in homes if all((home / name).exists() for name in needed)), None)


def check_tools() -> None:
    compiler = os.environ.get("CXX") or "c++"
    if shutil.which(compiler.split()[0], path=tool_path()) is None:
        raise KernelError(f"no C++ compiler named {compiler!r} was found: install g++ or set CXX")
    if shutil.which("ninja", path=tool_path()) is None:
        raise KernelError("ninja was not found: run `pip install ninja`")
    if not Path(sysconfig.get_path("include", scheme="posix_prefix"), "Python.h").exists():
        raise KernelError("Python.h was not found: install Python's headers (python3-dev)")


def stage_sources(folder: Path, with_cuda: bool) -> list[str]:
    """Copies the sources to `folder` and returns those to compile."""
    units = []
    for path in source_files():
        relative = path.relative_to(SOURCES)
        staged = folder / relative
        if path.suffix in {".cpp", ".cu"} and (with_cuda or relative.parts[0] != "cuda"):
            # torch names each object after its file alone, and an operator's files share a name.
            staged = staged.with_name("_".join(relative.parts))
            units.append(str(staged))
        staged.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, staged)
    return units


def gencode(architecture: int) -> str:
    # Hopper's own matrix instructions exist only in its `a` variant.
    name = "90a" if architecture == 90 else architecture
    return f"-gencode=arch=compute_{name},code=sm_{name}"


def compile_library(private: Path, architectures: Sequence[int], log: Path) -> Path:
    defines = ["-DCLSTANCE_WITH_CUDA"] if architectures else []
    settings = {
        "name": MODULE,
        "sources": stage_sources(private / "csrc", with_cuda=bool(architectures)),
        "build_directory": str(private),
        "extra_include_paths": [str(private / "csrc")],
        "extra_cflags": CXX_FLAGS + defines + extra_flags(),
        "extra_cuda_cflags": NVCC_FLAGS + defines + [gencode(a) for a in architectures],
        "extra_ldflags": [OPENMP, *extra_flags()],
    }
    # torch uses ccache where it is installed; with a base folder, the private name is no miss.
    environment = os.environ | {"PATH": tool_path(), "CCACHE_BASEDIR": str(private)}
    if architectures:
        environment["CUDA_HOME"] = str(find_cuda_toolkit())
    result = subprocess.run(
        [sys.executable, "-P", "-c", COMPILE],
        input=json.dumps(settings).encode(),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=environment,
    )
    if result.returncode != 0:
        log.write_bytes(result.stdout)
        found = re.search(r"(?:error|fatal) *: *(.{1,200})", result.stdout.decode(errors="replace"))
        cause = f" ({found[1]})" if found else ""
        raise KernelError(f"the compiler failed{cause}: its output is in {log}")
    return private / f"{MODULE}.so"


def build_into(folder: Path, key: str, architectures: Sequence[int]) -> Path:
    """Builds under a lock that the OS frees if we die, in private, and publishes by rename."""
    from filelock import FileLock

    home = folder / key
    home.mkdir(parents=True, exist_ok=True)
    with FileLock(home / "lock"):
        if finished := find_finished(key, architectures, [folder]):
            return finished
        for abandoned in home.glob("building-*"):
            shutil.rmtree(abandoned, ignore_errors=True)
        logger.warning("Compiling the clstance kernels, once; this takes about a minute.")
        target = "-".join(f"sm_{architecture}" for architecture in architectures) or "cpu"
        with tempfile.TemporaryDirectory(prefix="building-", dir=home) as private:
            library = compile_library(Path(private), architectures, home / "failure.log")
            return library.replace(home / f"{target}.so")


def find_or_build() -> Path:
    """The library for this machine. Finding a finished one needs no tools and writes nothing."""
    key, architectures, cache = build_key(), wanted_architectures(), cache_folder()
    folders = [IN_PACKAGE, IN_ENVIRONMENT, cache]
    finished = find_finished(key, architectures, folders)
    if finished is None and find_cuda_toolkit() is None:
        architectures = []
        finished = find_finished(key, architectures, folders)
    if finished is not None:
        return finished
    check_tools()
    try:
        return build_into(cache, key, architectures)
    except OSError as error:
        raise KernelError(
            f"cannot build in {cache} ({error.strerror}): "
            "set CLSTANCE_KERNEL_CACHE to a folder that can be written"
        ) from error


def prebuild(folder: Path) -> Path:
    """Puts the library for this machine in `folder`, as well as in the user's cache."""
    library = find_or_build()
    published = folder / library.parent.name / library.name
    if library != published:
        published.parent.mkdir(parents=True, exist_ok=True)
        Path(shutil.copy(library, published.with_suffix(f".{os.getpid()}"))).replace(published)
    return published
