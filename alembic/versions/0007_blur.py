"""Store each face's blur. `curate` measures it for the faces that exist already."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.add_column("face", sa.Column("blur", sa.Double(), nullable=True))
