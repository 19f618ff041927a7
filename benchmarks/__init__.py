"""Speed and flag rates. Every speed is a ratio to something measured in the same run."""

import os

from examlens.core.runtime import tune_runtime

PEER_ENVIRONMENT = dict(os.environ)  # the peers may use every core
tune_runtime()  # as the `examlens` command does
