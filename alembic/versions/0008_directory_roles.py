"""Store a source's layout as the role of each directory, not as one depth, and mark aligned crops' analyses.

The table starts empty. The next listing of a source derives its roles from its existing tags.
"""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.add_column("analysis", sa.Column("is_aligned", sa.Boolean(), server_default="0", nullable=False))
    op.drop_table("source_layout")
    op.create_table(
        "source_layout",
        sa.Column("source_id", sa.Integer(), nullable=False),
        sa.Column("directory_roles", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(
            ["source_id"], ["source.id"], name=op.f("fk_source_layout_source_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("source_id", name=op.f("pk_source_layout")),
    )
