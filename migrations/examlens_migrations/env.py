"""Runs migrations on the connection, and in the transaction, that `examlens migrate` opened."""

from alembic import context

from examlens.storage.all_tables import metadata

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=metadata,
    render_as_batch=True,
)
with context.begin_transaction():
    context.run_migrations()
