import pytest

from libraries import export_encoder


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    """With the default targets."""
    return export_encoder(tmp_path_factory.mktemp("library") / "libmodel.so")
