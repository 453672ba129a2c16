import pytest

from clstance.errors import ClstanceError
from clstance_cli.build import build as build_command
from clstance_ext import build


def test_the_build_serves_a_user_with_no_cache_and_no_compiler(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("sys.prefix", str(tmp_path))
    monkeypatch.setattr(build, "IN_ENVIRONMENT", tmp_path / "share")
    build_command()
    monkeypatch.setenv("CLSTANCE_KERNEL_CACHE", str(tmp_path / "another user"))
    monkeypatch.setenv("CXX", "no-such-compiler")
    printed = capsys.readouterr().out
    assert printed.startswith("Kernels: compiled for CPU")
    assert printed.endswith(f"Library: {build.find_or_build()}\n")


def test_no_compiler_is_an_error_that_names_the_cure(tmp_path, monkeypatch):
    monkeypatch.setattr(build, "IN_ENVIRONMENT", tmp_path)
    monkeypatch.setenv("CLSTANCE_KERNEL_CACHE", str(tmp_path))
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(ClstanceError, match=r"install g\+\+ or set CXX"):
        build_command()
