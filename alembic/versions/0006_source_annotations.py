"""Store what a source says about each photo: its split, group, mask, alignment, box, and own path and label.

The columns start empty, so existing sources keep their meaning.
"""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.add_column("sighting", sa.Column("listed_path", sa.String(), nullable=True))
    op.add_column("sighting", sa.Column("split", sa.String(), nullable=True))
    op.add_column("sighting", sa.Column("split_kind", sa.String(length=32), nullable=True))
    op.add_column("sighting", sa.Column("group", sa.String(), nullable=True))
    op.add_column("sighting", sa.Column("mask", sa.String(length=32), nullable=True))
    op.add_column("sighting", sa.Column("is_aligned", sa.Boolean(), server_default="0", nullable=False))
    op.add_column("sighting", sa.Column("original_sha256", sa.String(length=64), nullable=True))
    op.add_column("tag", sa.Column("line_number", sa.Integer(), nullable=True))
    op.add_column("tag", sa.Column("listed_label", sa.String(), nullable=True))
    for side in ("left", "top", "right", "bottom"):
        op.add_column("tag", sa.Column(f"box_{side}", sa.Double(), nullable=True))
