"""The names of the files and directories in a project directory, a frozen dataset and an export."""

from pathlib import Path

SETTINGS_FILE = "facemill.toml"
CATALOG_FILE = "catalog.sqlite"
CLUSTER_MARKER_FILE = ".cluster"
"""Present if the catalog is on PostgreSQL. It holds the id of the last erasure that was applied to this directory."""

STORE_DIRECTORY = "store"
DATASETS_DIRECTORY = "datasets"
RUNS_DIRECTORY = "runs"
INDEX_DIRECTORY = "index"
LOGS_DIRECTORY = "logs"
LOCKS_DIRECTORY = "locks"

DATA_DIRECTORIES = (STORE_DIRECTORY, DATASETS_DIRECTORY, RUNS_DIRECTORY, INDEX_DIRECTORY, LOGS_DIRECTORY)
"""The directories that can contain personal data."""

DATASET_INFO_FILE = "dataset.json"
"""Present in a dataset's directory once the dataset is complete."""
DATASET_MANIFEST_FILE = "manifest.parquet"

EXPORT_RECEIPT_FILE = "export.json"
EXPORT_SAMPLES_FILE = "attribution.csv"
EXPORT_PEOPLE_FILE = "people.csv"


def list_datasets(datasets_directory: Path) -> list[Path]:
    """Return the directories of the complete frozen datasets in `datasets_directory`, sorted by name."""
    return sorted(path.parent for path in datasets_directory.glob(f"[!.]*/{DATASET_INFO_FILE}"))
