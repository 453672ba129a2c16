"""Tiny models in place of the built-in ones. Run as a module, this is `clstance` with them."""

import os
from pathlib import Path

import pytest


def use_stand_ins(folder, patch):
    """`folder` has a model under each built-in name, and one `encoder` for every repository."""
    patch.setattr("clstance.folder.BUILT_IN_FOLDER", folder)
    patch.setattr("clstance.encoders.source._hub_folder", lambda name, revision: folder / "encoder")


if __name__ == "__main__":
    from clstance_cli.main import main

    use_stand_ins(Path(os.environ["STAND_INS"]), pytest.MonkeyPatch())
    main()
