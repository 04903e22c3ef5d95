"""The export formats. This module imports nothing heavy, since `facemill --help` lists them."""

from enum import StrEnum
from typing import Self


class ExportFormat(StrEnum):
    """The values of `--format`, with their display labels. `exports.writer.FORMATS` maps each to its `FormatSpec`."""

    FOLDERS = "folders", "A folder for each person"
    WEBDATASET = "webdataset", "WebDataset"
    RECORDIO = "recordio", "InsightFace RecordIO"
    HUGGINGFACE = "huggingface", "Hugging Face"

    label: str

    def __new__(cls, value: str, label: str) -> Self:
        member = str.__new__(cls, value)
        member._value_ = value
        member.label = label
        return member
