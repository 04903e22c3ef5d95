"""An export's Croissant 1.0 metadata, with the fields of its Responsible AI extension."""

from pathlib import Path
from typing import Any

from curation.datasets.exports import datasheet
from curation.datasets.exports.contents import NUMERIC_COLUMNS, ExportContents, FormatSpec, ValueCounts
from curation.files.hashing import compute_file_sha256
from curation.layout import EXPORT_PEOPLE_FILE, EXPORT_SAMPLES_FILE
from curation.text import licenses

_CROISSANT_TERMS = (
    "citeAs column extract field fileProperty fileObject fileSet format includes isLiveDataset jsonPath key md5 "
    "parentField path recordSet references regex repeated replace samplingRate separator source subField transform "
    "equivalentProperty"
)
_CONTEXT = {
    "@language": "en",
    "@vocab": "https://schema.org/",
    "sc": "https://schema.org/",
    "cr": "http://mlcommons.org/croissant/",
    "rai": "http://mlcommons.org/croissant/RAI/",
    "dct": "http://purl.org/dc/terms/",
    "conformsTo": "dct:conformsTo",
    "data": {"@id": "cr:data", "@type": "@json"},
    "examples": {"@id": "cr:examples", "@type": "@json"},
    "dataType": {"@id": "cr:dataType", "@type": "@vocab"},
    **{term: f"cr:{term}" for term in _CROISSANT_TERMS.split()},
}
_TYPES = {int: "sc:Integer", float: "sc:Float", str: "sc:Text"}


def build_croissant_metadata(
    directory: Path, contents: ExportContents, spec: FormatSpec, value_counts: ValueCounts
) -> dict[str, Any]:
    """Return the JSON-LD of `croissant.json`. The CSV tables must already be in `directory`."""
    dataset = contents.dataset
    license_terms = {
        licenses.get_license_url(name) or licenses.normalize_license(name) for name in value_counts["license"]
    }
    file_set = {
        "@id": "pictures",
        "name": "pictures",
        "encodingFormat": spec.media_type,
        "includes": spec.file_pattern,
    }
    record_sets = [_describe_record_set("samples", EXPORT_SAMPLES_FILE, ["file", *contents.columns])]
    if spec.media_type == "image/jpeg":
        record_sets.append(_describe_images())
    return {
        "@context": _CONTEXT,
        "@type": "sc:Dataset",
        "conformsTo": "http://mlcommons.org/croissant/1.0",
        "name": contents.name,
        "description": f"{sum(contents.counts.values()):,} faces of {len(contents.people):,} people. See README.md.",
        "identifier": f"sha256:{dataset.hash}",
        "version": f"1.{len(dataset.hashes) - 1}.0",
        **({"datePublished": dataset.info["created"][:10]} if "created" in dataset.info else {}),
        "citeAs": f"{contents.name}, a face dataset made with Facemill, sha256:{dataset.hash}",
        "license": sorted(license_terms),
        "rai:dataUseCases": datasheet.PURPOSE,
        "rai:dataCollection": datasheet.COLLECTION,
        "rai:dataAnnotationProtocol": datasheet.LABELING,
        "rai:dataBiases": datasheet.BIASES,
        "rai:personalSensitiveInformation": datasheet.SENSITIVE,
        "rai:dataReleaseMaintenancePlan": datasheet.MAINTENANCE,
        "distribution": [
            *(_describe_file(directory / name) for name in (EXPORT_SAMPLES_FILE, EXPORT_PEOPLE_FILE)),
            {"@type": "cr:FileSet", **file_set},
        ],
        "recordSet": record_sets,
    }


def _describe_file(path: Path) -> dict[str, str]:
    digest = compute_file_sha256(path)
    names = dict.fromkeys(("@id", "name", "contentUrl"), path.name)
    return {"@type": "cr:FileObject", **names, "encodingFormat": "text/csv", "sha256": digest}


def _describe_record_set(name: str, table: str, columns: list[str]) -> dict[str, Any]:
    fields = []
    for column in columns:
        data_type = _TYPES[NUMERIC_COLUMNS.get(column, str)]
        fields.append(_describe_field(f"{name}/{column}", data_type, "fileObject", table, column=column))
    return {"@type": "cr:RecordSet", "@id": name, "name": name, "key": {"@id": f"{name}/key"}, "field": fields}


def _describe_images() -> dict[str, Any]:
    fields = [
        _describe_field("images/file", "sc:Text", "fileSet", "pictures", fileProperty="fullpath"),
        _describe_field("images/image", "sc:ImageObject", "fileSet", "pictures", fileProperty="content"),
    ]
    return {"@type": "cr:RecordSet", "@id": "images", "name": "images", "field": fields}


def _describe_field(field_id: str, data_type: str, kind: str, source: str, **extract: str) -> dict[str, Any]:
    origin = {kind: {"@id": source}, "extract": extract}
    return {
        "@type": "cr:Field",
        "@id": field_id,
        "name": field_id.partition("/")[2],
        "dataType": data_type,
        "source": origin,
    }
