import pytest

import clstance
from tests.server.harness import Server


@pytest.fixture(scope="session")
def server(tmp_path_factory, reader_folder, memnet_folder, framing_folder):
    """A server with the default limits, shared by the tests that leave it as they found it."""
    models = [f"--model={folder}" for folder in (reader_folder, framing_folder, memnet_folder)]
    shared = Server(tmp_path_factory.mktemp("server"), *models)
    yield shared.ready()
    shared.close()


@pytest.fixture
def start(tmp_path_factory, reader_folder):
    """Starts servers of a test's own, with the tiny reader unless `model` says otherwise."""
    started = []

    def start(*arguments, model=reader_folder, folder=None, **options):
        folder = folder or tmp_path_factory.mktemp("server")
        started.append(Server(folder, "--model", model, *arguments, **options))
        return started[-1]

    yield start
    for each in started:
        each.close()


@pytest.fixture(scope="session")
def reader(reader_folder):
    return clstance.load(reader_folder, "cpu", "float32")


@pytest.fixture(scope="session")
def framer(framing_folder):
    return clstance.load(framing_folder, "cpu", "float32")
