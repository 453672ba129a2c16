"""`clstance build`."""

import os
import sys

import typer


def build() -> None:
    """Compile the kernels now, so that later starts need no compiler.

    For a container image built without a GPU, name the GPUs in TORCH_CUDA_ARCH_LIST ("8.0 9.0").
    """
    from clstance.errors import ClstanceError
    from clstance_ext import build as builder
    from clstance_ext import status

    # In the environment, the build is found by whichever user the image later runs as.
    folder = builder.IN_ENVIRONMENT if os.access(sys.prefix, os.W_OK) else builder.cache_folder()
    try:
        library = builder.prebuild(folder)
    except builder.KernelError as error:
        raise ClstanceError(f"The kernels cannot be built: {error}") from error
    report = status()
    if report.cpu is None or (report.problem and builder.kernels_required()):
        raise ClstanceError(f"The kernels cannot be used: {report.problem}")
    typer.echo(f"Kernels: {report}\nLibrary: {library}")
