"""Record the store's generation, source layouts, and export paths relative to the project."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "store_state",
        sa.Column("id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("generation", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_store_state")),
    )
    op.create_table(
        "source_layout",
        sa.Column("source_id", sa.Integer(), nullable=False),
        sa.Column("depth", sa.Integer(), nullable=False),
        sa.Column("directory_depths", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(
            ["source_id"], ["source.id"], name=op.f("fk_source_layout_source_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("source_id", name=op.f("pk_source_layout")),
    )
    # Filled by `reconcile_export_records`, which needs the project's directory.
    op.add_column("export", sa.Column("relative_path", sa.String(), nullable=True))
    # An empty root marked all of a local source's sightings as gone, which now excludes them from datasets.
    op.execute(
        "UPDATE sighting SET gone = false WHERE gone AND host IS NULL AND status = 'stored' "
        "AND source_id NOT IN (SELECT source_id FROM sighting WHERE NOT gone)"
    )
