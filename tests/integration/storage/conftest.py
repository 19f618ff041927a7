import pytest

from examlens.core.settings import Settings
from examlens.storage.database import Database
from examlens.storage.schema import migrate


@pytest.fixture(params=["sqlite", "postgresql"])
def settings(request, tmp_path):
    if request.param == "sqlite":
        return Settings(data_dir=tmp_path)
    return Settings(database_url=request.getfixturevalue("postgres").create_database())


@pytest.fixture
def database(settings):
    database = Database(settings)
    migrate(database)
    yield database
    database.engine.dispose()
