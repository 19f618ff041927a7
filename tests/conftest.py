import os
import sys

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # as the `examlens` command sets it

import pytest
from hypothesis import settings

from examlens.core.runtime import tune_runtime
from tests.support.client import Api
from tests.support.infrastructure.servers import CeleryWorker, Postgres, Redis, Server, find_program
from tests.support.infrastructure.temporary_files import use_memory_for_temporary_files

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")

# These take longest, so they start first: one that started late would end the run alone. Files
# that mostly wait alternate with files that compute, so that both cores have work.
SLOWEST_TEST_FILES = [
    "tests/integration/tasks/test_faults.py",
    "tests/integration/api/test_openapi.py",
    "tests/integration/tasks/test_lifecycle.py",
    "tests/statistical/analysis/test_real_data.py",
    "tests/integration/tasks/test_celery.py",
    "tests/statistical/linking/test_equating.py",
    "tests/integration/tasks/test_webhooks.py",
    "tests/statistical/analysis/test_rated_models.py",
    "tests/integration/tasks/test_shards.py",
]


def pytest_configure():
    tune_runtime()
    use_memory_for_temporary_files()
    # Without cached bytecode, each process that a test starts would compile the package again.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    sys.dont_write_bytecode = False


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    priorities = {file: index for index, file in enumerate(SLOWEST_TEST_FILES)}
    items.sort(key=lambda test: priorities.get(test.nodeid.partition("::")[0], len(priorities)))


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def server():
    with Server() as running:
        yield running


@pytest.fixture(scope="session")
def api(server):
    """SQLite and the embedded pool."""
    with Api(server.url) as client:
        yield client


@pytest.fixture(scope="session")
def celery_api(postgres):
    """PostgreSQL, Redis and a Celery worker."""
    with Redis() as broker:
        stack = {
            "EXAMLENS_DATABASE_URL": postgres.create_database(),
            "EXAMLENS_BROKER_URL": broker.url,
        }
        with Server(**stack) as running, CeleryWorker(**stack), Api(running.url) as client:
            yield client


@pytest.fixture(scope="session", params=["api", "celery_api"], ids=["embedded", "celery"])
def either_api(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def two_process_apis(request, tmp_path_factory):
    """Clients of two API processes on one database, with the write keys `office` and `chair`."""
    environment = {
        "EXAMLENS_API_KEYS": "office:write:first,chair:write:second",
        "EXAMLENS_CONCURRENCY": 1,
    }
    if request.param == "sqlite":
        environment["EXAMLENS_DATA_DIR"] = tmp_path_factory.mktemp("data")
    else:
        environment["EXAMLENS_DATABASE_URL"] = request.getfixturevalue("postgres").create_database()
    with (
        Server(**environment) as first_server,
        Server(**environment) as second_server,
        Api(first_server.url, "first") as office,
        Api(second_server.url, "second") as chair,
    ):
        yield office, chair


@pytest.fixture(scope="session")
def browser():
    # Not a `lazy import`: pytest resolves every name in a conftest when it looks for fixtures.
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update"]
        yield playwright.chromium.launch(executable_path=find_program("chromium"), args=quiet)


@pytest.fixture
def page(browser):
    """A page that records its console `errors` and the URLs that it `requested`."""
    page = browser.new_page()
    page.errors, page.requested = [], []
    page.on("console", lambda message: message.type == "error" and page.errors.append(message.text))
    page.on("pageerror", lambda error: page.errors.append(str(error)))
    page.on("request", lambda request: page.requested.append(request.url))
    yield page
    page.close()
