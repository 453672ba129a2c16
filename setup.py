"""Gathers the five packages from their folders, and compiles the kernels if torch is at hand."""

import importlib.util
import logging
import shutil
import sys
from pathlib import Path

from setuptools import Distribution, find_packages, setup
from setuptools.command.build_py import build_py

PACKAGES = {
    "clstance": "clstance",
    "clstance_cli": "cli/clstance_cli",
    "clstance_ext": "clstance_ext",
    "clstance_server": "server/clstance_server",
    "clstance_training": "training/clstance_training",
}
SHIPPED_INSIDE = {"clstance_ext.csrc": "csrc", "clstance.proto": "proto"}
FOLDERS = PACKAGES | {name: path for name, path in SHIPPED_INSIDE.items() if Path(path).is_dir()}
SUBPACKAGES = [f"{name}.{sub}" for name, path in PACKAGES.items() for sub in find_packages(path)]

# True only under --no-build-isolation, where this torch is the one that will run the kernels.
AHEAD_OF_TIME = importlib.util.find_spec("torch") is not None


class BuildWithKernels(build_py):
    def run(self) -> None:
        # Every C++ file that is shipped gets compiled, so none may be left from an earlier build.
        for name in PACKAGES:
            shutil.rmtree(Path(self.build_lib, name), ignore_errors=True)
        super().run()
        if AHEAD_OF_TIME and not self.editable_mode:
            self.compile_kernels()

    def compile_kernels(self) -> None:
        sys.path.insert(0, str(Path(__file__).parent))
        from clstance_ext import build

        try:
            build.prebuild(Path(self.build_lib, "clstance_ext", build.IN_PACKAGE.name))
        except build.KernelError as error:
            if build.kernels_required():
                raise
            logging.warning("The kernels will be compiled at first use, because %s", error)


class MaybeBinary(Distribution):
    def has_ext_modules(self) -> bool:
        return AHEAD_OF_TIME


setup(
    packages=[*FOLDERS, *SUBPACKAGES],
    package_dir=FOLDERS,
    include_package_data=False,
    package_data={"": ["**/*"]},
    exclude_package_data={"": ["*.pyc", "*.so"]},
    cmdclass={"build_py": BuildWithKernels},
    distclass=MaybeBinary,
)
