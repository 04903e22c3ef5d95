"""Store a task's error in its row."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("task", sa.Column("error_kind", sa.String(length=32), nullable=True))
    op.add_column("task", sa.Column("error", sa.String(), nullable=True))
    # An earlier failure's message stays in its log. A task that recorded no end was killed.
    op.execute("UPDATE task SET error_kind = 'killed' WHERE state = 'failed' AND ended_at IS NULL")
