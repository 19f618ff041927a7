"""Two ways to run workers. Both only call `examlens.tasks.worker`."""

SHUTDOWN_SECONDS = 20  # the time that a stopping process has to release its task
