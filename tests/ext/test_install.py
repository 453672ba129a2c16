"""A wheel made from the source distribution, and the kernels with nothing but torch beside them."""

import importlib.metadata
import shutil
import tarfile
import zipfile

import pytest
from packaging.requirements import Requirement

from tests.ext.processes import ROOT, finish, start_python

FOLDERS = ["cli", "clstance", "clstance_ext", "csrc", "proto", "server", "training"]
FILES = ["MANIFEST.in", "README.md", "pyproject.toml", "setup.py"]
MAKE_SDIST = """
import os, sys
os.chdir(sys.argv[1])
from setuptools import build_meta
build_meta.build_sdist("dist")
"""
USE_KERNELS = """
import torch, clstance_ext
rows = torch.tensor([[1.0, 0], [3, 4], [0, 1], [-1, 0]], requires_grad=True)
labels = torch.tensor([[1, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 1]])
loss = clstance_ext.SupConLoss(0.5)(rows, labels)
loss.backward()
print(f"{loss:.5f}", clstance_ext.status().library)
"""


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The wheel, unpacked. torch is at hand while it is made, so it holds the compiled kernels."""
    folder = tmp_path_factory.mktemp("install")
    checkout = folder / "checkout"
    for name in FOLDERS:
        shutil.copytree(
            ROOT / name, checkout / name, ignore=shutil.ignore_patterns("*.safetensors")
        )
    for name in FILES:
        shutil.copy(ROOT / name, checkout)
    (checkout / "clstance/builtin/any").mkdir(parents=True)
    (checkout / "clstance/builtin/any/model.safetensors").touch()
    finish(start_python("-c", MAKE_SDIST, checkout, path=checkout))
    with tarfile.open(next(checkout.glob("dist/*.tar.gz"))) as sdist:
        sdist.extractall(folder, filter="data")
    unpacked = next(folder.glob("clstance-*"))
    make_wheel = MAKE_SDIST.replace("build_sdist", "build_wheel")
    finish(start_python("-c", make_wheel, unpacked, path=unpacked))
    with zipfile.ZipFile(next(unpacked.glob("dist/*.whl"))) as wheel:
        wheel.extractall(folder / "site")
    return folder / "site"


def link_with_requirements(name, site):
    """Makes an installed distribution, and those that it always needs, importable from `site`."""
    distribution = importlib.metadata.distribution(name)
    for top in {path.parts[0] for path in distribution.files} - {"..", "__pycache__"}:
        if not (site / top).exists():
            (site / top).symlink_to(distribution.locate_file(top))
    for requirement in map(Requirement, distribution.requires or []):
        if requirement.marker is None or requirement.marker.evaluate({"extra": ""}):
            link_with_requirements(requirement.name, site)


def test_the_wheel_holds_the_packages_and_their_data(installed):
    packages = {"clstance", "clstance_cli", "clstance_ext", "clstance_server", "clstance_training"}
    assert {path.name for path in installed.iterdir() if not path.suffix} == packages
    assert (installed / "clstance/builtin/any/model.safetensors").exists()
    assert not list(installed.rglob("*.pyc"))
    inside = {"csrc": "clstance_ext/csrc", "proto": "clstance/proto", "clstance": "clstance"}
    inside |= {"cli": "", "server": "", "training": "", "clstance_ext": "clstance_ext"}
    for source, target in inside.items():
        for path in (ROOT / source).rglob("*.*"):
            if path.is_file() and path.suffix not in {".pyc", ".safetensors"}:
                assert (installed / target / path.relative_to(ROOT / source)).exists(), path


def test_the_kernels_need_only_torch(installed, tmp_path):
    link_with_requirements("torch", tmp_path)
    (tmp_path / "clstance_ext").symlink_to(installed / "clstance_ext")
    process = start_python(
        "-S",
        "-c",
        USE_KERNELS,
        path=tmp_path,
        CXX="no-such-compiler",
        CLSTANCE_KERNEL_CACHE=tmp_path / "cache",
    )
    loss, library = finish(process)[0].split(maxsplit=1)
    assert loss == "0.68489"
    assert library.startswith(str(installed / "clstance_ext/prebuilt"))
    assert not (tmp_path / "cache").exists()
