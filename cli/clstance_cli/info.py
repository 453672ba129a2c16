"""`clstance info`."""

import platform

import typer


def info() -> None:
    """Show the versions, the device, the kernels in use and the built-in models."""
    import torch

    import clstance
    import clstance_ext
    from clstance.devices import find_device
    from clstance.folder import BUILT_IN, read_config

    device = find_device("auto")
    details = f"{torch.get_num_threads()} threads"
    if device.type == "cuda":
        details = torch.cuda.get_device_name(device)
    rows = {
        "clstance": clstance.__version__,
        "python": platform.python_version(),
        "torch": torch.__version__,
        "device": f"{device} ({details})",
        "kernels": str(clstance_ext.status()),
    }
    for name in BUILT_IN:
        config = read_config(name)
        rows[name] = f"built-in {config.kind} over {config.encoder.name}"
    for name, value in rows.items():
        typer.echo(f"{name:<14} {value}")
