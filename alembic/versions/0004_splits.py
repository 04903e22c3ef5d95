"""Record each person's split, which of their faces sampling selected, and which are in the unlabeled pool.

The tables start empty. The next freeze fills them from the project's frozen datasets.
"""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "person_split",
        sa.Column("person_id", sa.Integer(), nullable=False),
        sa.Column("settings_key", sa.String(), nullable=False),
        sa.Column("is_holdout", sa.Boolean(), nullable=False),
        sa.Column("rank", sa.BigInteger(), nullable=False),
        sa.ForeignKeyConstraint(
            ["person_id"], ["person.id"], name=op.f("fk_person_split_person_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("person_id", "settings_key", name=op.f("pk_person_split")),
    )
    op.create_table(
        "sample_cutoff",
        sa.Column("person_id", sa.Integer(), nullable=False),
        sa.Column("settings_key", sa.String(), nullable=False),
        sa.Column("group", sa.String(), nullable=False),
        sa.Column("face_count", sa.Integer(), nullable=False),
        sa.Column("total_face_count", sa.Integer(), nullable=False),
        sa.Column("max_rank", sa.BigInteger(), nullable=False),
        sa.ForeignKeyConstraint(
            ["person_id"], ["person.id"], name=op.f("fk_sample_cutoff_person_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("person_id", "settings_key", name=op.f("pk_sample_cutoff")),
    )
    op.create_table(
        "pooled_photo",
        sa.Column("person_id", sa.Integer(), nullable=False),
        sa.Column("sha256", sa.String(length=64), nullable=False),
        sa.ForeignKeyConstraint(
            ["person_id"], ["person.id"], name=op.f("fk_pooled_photo_person_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("person_id", "sha256", name=op.f("pk_pooled_photo")),
    )
