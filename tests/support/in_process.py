"""The API in the test's own process, with a worker that runs each task as soon as it is queued."""

from contextlib import contextmanager

from starlette.testclient import TestClient

from examlens.api.app import create_app
from examlens.api.auth.middleware import AuthConfig
from examlens.api.state import AppState
from examlens.storage.database import Database
from examlens.storage.schema import migrate
from examlens.tasks.worker import Worker
from tests.support.client import Api


class InProcessApi(Api, TestClient):
    def __init__(self, app, secret=None):
        headers = {"Authorization": f"Bearer {secret}"} if secret else {}
        TestClient.__init__(self, app, base_url="http://localhost", headers=headers)

    def with_key(self, secret):
        """Return a client that sends `secret`, and shares this one's event loop."""
        client = InProcessApi(self.app, secret)
        client.portal = self.portal
        return client


@contextmanager
def serve_in_process(settings):
    """Yield a client without a key. Without `settings.api_keys`, the API requires none."""
    database = Database(settings)
    migrate(database)
    worker = Worker(settings, lambda: False)
    state = AppState(settings, database, lambda *_: worker.drain())
    app = create_app(state, AuthConfig(settings.api_keys))
    with InProcessApi(app) as client:
        yield client
    database.engine.dispose()
    worker.database.engine.dispose()
