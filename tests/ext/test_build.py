"""The build and its cache, on a copy of the package whose one source file compiles in a moment."""

import os
import shutil
import signal
import sys
import time
from pathlib import Path

import pytest
import torch

from clstance_ext import KernelError, build
from tests.ext.processes import finish, start_python

SOURCE = """
#include <Python.h>
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "clstance_kernels"};
PyMODINIT_FUNC PyInit_clstance_kernels() { return PyModule_Create(&module); }
"""
BUILD = "from clstance_ext import build; print(build.find_or_build())"


@pytest.fixture
def package(tmp_path, monkeypatch):
    """An installed package, in a folder with a space, that this process's `build` uses too."""
    package = tmp_path / "site packages" / "clstance_ext"
    shutil.copytree(build.PACKAGE, package, ignore=shutil.ignore_patterns("csrc", "prebuilt"))
    (package / "csrc" / "cpu").mkdir(parents=True)
    (package / "csrc" / "same_name.cpp").write_text(SOURCE)
    (package / "csrc" / "cpu" / "same_name.cpp").write_text("")
    monkeypatch.setattr(build, "SOURCES", package / "csrc")
    monkeypatch.setattr(build, "IN_PACKAGE", package / "prebuilt")
    monkeypatch.setenv("CLSTANCE_KERNEL_CACHE", str(tmp_path / "the cache"))
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "no-cuda"))
    return package


def files_in(folder):
    return {path: path.stat().st_mtime_ns for path in [folder, *folder.rglob("*")]}


def pretend_built(folder, target):
    library = folder / build.build_key() / f"{target}.so"
    library.parent.mkdir(parents=True, exist_ok=True)
    library.touch()
    return library


def test_four_processes_compile_once_and_later_ones_write_nothing(package, tmp_path, monkeypatch):
    untouched = files_in(package)
    # This PATH is that of a virtual environment that was never activated.
    folders = os.environ["PATH"].split(os.pathsep)
    path = os.pathsep.join(f for f in folders if Path(f) != Path(sys.executable).parent)
    processes = [start_python("-c", BUILD, path=package.parent, PATH=path) for _ in range(4)]
    libraries, errors = zip(*map(finish, processes), strict=True)
    assert len(set(libraries)) == 1
    assert "".join(errors).count("Compiling") == 1
    assert files_in(package) == untouched

    monkeypatch.setenv("CXX", "no-such-compiler")
    finished = files_in(tmp_path)
    assert str(build.find_or_build()) == libraries[0]
    assert files_in(tmp_path) == finished


def test_a_killed_build_does_not_block_the_next(package, tmp_path):
    started, compiler = tmp_path / "started", tmp_path / "slow-c++"
    compiler.write_text(f"#!/bin/sh\ntouch '{started}'\nexec sleep 60\n")
    compiler.chmod(0o755)
    process = start_python("-c", BUILD, path=package.parent, CXX=compiler)
    while not started.exists():
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.05)
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    assert list(build.cache_folder().glob("*/building-*"))

    library = build.find_or_build()
    assert library.stat().st_size > 0
    assert not list(library.parent.glob("building-*"))


def test_a_compiler_error_is_one_line_and_publishes_nothing(package):
    (package / "csrc" / "same_name.cpp").write_text("#error planted")
    with pytest.raises(KernelError, match=r"^the compiler failed.*planted.*failure\.log$"):
        build.find_or_build()
    assert "planted" in next(build.cache_folder().glob("*/failure.log")).read_text()
    assert not list(build.cache_folder().rglob("*.so"))


def test_the_key_covers_torch_flags_and_sources(package, monkeypatch):
    keys = [build.build_key()]
    (package / "csrc" / "notes.txt").touch()
    assert build.build_key() == keys[0]
    for change in [
        lambda: monkeypatch.setattr(torch, "__version__", "2.99.0"),
        lambda: monkeypatch.setenv("CLSTANCE_CXXFLAGS", "-DCHANGED"),
        lambda: (package / "csrc" / "header.h").write_text("// one"),
        lambda: (package / "csrc" / "header.h").write_text("// two"),
    ]:
        change()
        keys.append(build.build_key())
    assert len(set(keys)) == len(keys)


def test_a_build_is_chosen_by_the_gpus_it_runs_on(package, monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    cpu = pretend_built(build.cache_folder(), "cpu")
    image = pretend_built(build.cache_folder(), "sm_80-sm_90")
    # There is no nvcc, so a GPU that no build fits leaves only the CPU's kernels.
    for listed, expected in [("9.0a", image), ("8.6;9.0+PTX", image), ("12.0", cpu), ("7.5", cpu)]:
        monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", listed)
        assert build.find_or_build() == expected


def test_a_toolkit_needs_nvcc_and_its_headers(tmp_path, monkeypatch):
    monkeypatch.delenv("CUDA_HOME", raising=False)
    monkeypatch.delenv("CUDA_PATH", raising=False)
    monkeypatch.setattr(build, "tool_path", lambda: str(tmp_path / "bin"))
    for folder in ("bin", "include"):
        (tmp_path / folder).mkdir()
    (tmp_path / "bin/nvcc").touch(0o755)
    assert build.find_cuda_toolkit() != tmp_path
    (tmp_path / "include/cuda_runtime_api.h").touch()
    assert build.find_cuda_toolkit() == tmp_path


def test_a_prebuilt_library_needs_no_cache(package, monkeypatch):
    pretend_built(build.cache_folder(), "cpu")
    published = build.prebuild(package / "prebuilt")
    monkeypatch.setenv("CLSTANCE_KERNEL_CACHE", os.devnull)
    assert build.find_or_build() == published


def test_a_cache_that_cannot_be_written_names_the_cure(package, monkeypatch):
    monkeypatch.setenv("CLSTANCE_KERNEL_CACHE", os.devnull)
    with pytest.raises(KernelError, match="set CLSTANCE_KERNEL_CACHE"):
        build.find_or_build()
