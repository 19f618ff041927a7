import pytest

from examlens.core.settings import Settings
from tests.support.in_process import serve_in_process


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with serve_in_process(Settings(data_dir=tmp_path_factory.mktemp("data"))) as client:
        yield client
