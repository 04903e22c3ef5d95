"""Runs migrations on the connection that `curation.catalog.database.create_alembic_config` provides."""

from alembic import context

from curation.catalog.tables.base import Base

context.configure(
    connection=context.config.attributes["connection"], target_metadata=Base.metadata, render_as_batch=True
)
with context.begin_transaction():
    context.run_migrations()
