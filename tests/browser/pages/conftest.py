import pytest

from tests.browser.pages.officer import PREFIX, READ, RESULTS, WRITE
from tests.support.infrastructure.servers import Server


@pytest.fixture(scope="session")
def keyed():
    """A service with keys, under a prefix."""
    keys = f"office:write:{WRITE},auditor:read:{READ},portal:results:{RESULTS}"
    with Server(
        EXAMLENS_ROOT_PATH=PREFIX, EXAMLENS_API_KEYS=keys, EXAMLENS_CONCURRENCY=1
    ) as server:
        yield server
