import pytest

from examlens.core.settings import Settings
from tests.support.in_process import serve_in_process

KEYS = "office:write:write,portal:results:results"


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    settings = Settings(data_dir=tmp_path_factory.mktemp("data"), api_keys=KEYS)
    with serve_in_process(settings) as client:
        yield client.with_key("write")


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def either_database_api(request):
    if request.param == "sqlite":
        yield request.getfixturevalue("api")
        return
    url = request.getfixturevalue("postgres").create_database()
    with serve_in_process(Settings(database_url=url, api_keys=KEYS)) as client:
        yield client.with_key("write")
