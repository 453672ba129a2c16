import pytest
from hypothesis import settings

from clstance.folder import write_model
from tests.tiny import tiny_model, write_encoder

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    return write_encoder(tmp_path_factory.mktemp("encoder"))


def _folder_fixture(kind):
    @pytest.fixture(scope="session", name=f"{kind}_folder")
    def folder(tiny_encoder, tmp_path_factory):
        path = tmp_path_factory.mktemp("models") / kind
        write_model(tiny_model(kind, tiny_encoder), path, f"# A tiny {kind}\n")
        return path

    return folder


reader_folder = _folder_fixture("reader")
memnet_folder = _folder_fixture("memnet")
framing_folder = _folder_fixture("framing")
