"""The app for Celery's own commands, as in `celery -A examlens_workers.app inspect ping`."""

from examlens.core.settings import Settings
from examlens_workers.broker import create_celery_app

_broker_url = Settings().broker_url
if not _broker_url:
    raise SystemExit("examlens: Set EXAMLENS_BROKER_URL.")
app = create_celery_app(_broker_url.get_secret_value())
