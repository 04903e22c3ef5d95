"""The roster service: resolves every name to a person id, and is the only writer of the `person` table."""

from curation.roster.editing import (
    ErasedNameError,
    check_not_erased,
    confirm_different_person,
    confirm_erased_person,
    declare_missing_groups,
    delete_people,
    edit_people,
    format_near_name_message,
    get_or_create_person,
    update_person,
)
from curation.roster.importing import ImportReport, import_records, import_roster
from curation.roster.labels import SourceNameResolver
from curation.roster.lookup import Roster, require_person_id
from curation.roster.records import PersonEdit, PersonRecord, split_cell
from curation.text.names import MAX_NAME_LENGTH, is_valid_name, parse_wikidata_id

__all__ = [
    "MAX_NAME_LENGTH",
    "ErasedNameError",
    "ImportReport",
    "PersonEdit",
    "PersonRecord",
    "Roster",
    "SourceNameResolver",
    "check_not_erased",
    "confirm_different_person",
    "confirm_erased_person",
    "declare_missing_groups",
    "delete_people",
    "edit_people",
    "format_near_name_message",
    "get_or_create_person",
    "import_records",
    "import_roster",
    "is_valid_name",
    "parse_wikidata_id",
    "require_person_id",
    "split_cell",
    "update_person",
]
