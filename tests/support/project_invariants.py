"""Compares a project with its model."""

import re


def check_invariants(model, driver):
    rows = driver.list_photos()
    check_no_photo_is_lost(model, driver, rows)
    check_no_erased_data_remains(model, driver)
    check_no_decision_is_lost(model, rows)
    check_roster(model, driver)


def check_no_photo_is_lost(model, driver, rows):
    available_hashes = rows.keys() & driver.list_stored_hashes()
    lost_paths = [photo.path for photo in model.list_required_photos() if photo.sha256 not in available_hashes]
    assert not lost_paths, f"photos are lost: {lost_paths}"
    for dataset_name, owners in model.datasets.items():
        frozen_hashes = {sample.sha256 for sample in driver.read_samples(dataset_name)}
        lost_paths = [model.photos[sha256].path for sha256 in owners.keys() - frozen_hashes]
        assert not lost_paths, f"photos are lost from {dataset_name}: {lost_paths}"


def check_no_erased_data_remains(model, driver):
    """Search the path and the bytes of every file, so that free pages and hidden directories count too.

    One mention may remain, in the catalog only: the path of someone else's photo that is filed under the erased name.
    The file is the user's to rename, so `forget` must have reported it.
    """
    if not model.list_erased_people():
        return
    erased_photos = [photo for photo in model.photos.values() if photo.is_erased]
    erased_names = [_normalize_text(name) for name in model.list_erased_names() if not name.isdecimal()]
    # A match of a remaining name consumes its text, so `Mary Ann Lee` does not count as `Ann Lee`.
    all_names = [*erased_names, *map(_normalize_text, model.list_remaining_names())]
    any_name = re.compile("|".join(map(re.escape, sorted(all_names, key=len, reverse=True))))
    traces = {photo.sha256.encode(): photo for photo in erased_photos}
    traces |= {crop[len(crop) // 2 :][:64]: photo for photo in erased_photos for crop in photo.crops}
    for path, content in driver.read_files().items():
        data = path.encode() + b"\n" + content
        erased_paths = [photo.path for trace, photo in traces.items() if trace in data]
        assert not erased_paths, f"erased photos are in {path}: {erased_paths}"
        if path == "catalog.sqlite":
            for photo in model.photos.values():
                if photo.is_path_reported and not photo.is_erased:
                    data = data.replace(bytes(photo.path), b"")
        text = _normalize_text(data.decode(errors="replace"))
        if any(name in text for name in erased_names):
            matches = [match for match in any_name.finditer(text) if match[0] in erased_names]
            contexts = [text[: match.end() + 30][-100:] for match in matches]
            assert not contexts, f"an erased name is in {path}: {contexts}"


def check_no_decision_is_lost(model, rows):
    """Renames, merges and reassignments are decisions too: they set the name of a curated photo."""
    for photo in model.list_required_photos():
        row = rows[photo.sha256]
        if row.state == "pending":
            continue
        assert row.name == photo.owner.name, f"a decision is lost: {photo.owner.name}'s {photo.path} is {row}"
        assert (row.reason == "rejected") == (photo.decision == "drop"), f"a decision is lost: {photo.path} is {row}"
        if photo.decision in ("keep", "reassign"):
            assert row.state == "kept", f"a decision is lost: {photo.path} is {row}"


def check_roster(model, driver):
    """Merged people may be listed or not. Everyone else who is not erased is listed once, and nobody more."""
    merged_names = {person.name for person in model.people if person.merge_target and not person.is_erased}
    names = sorted(name for name in driver.list_people() if name not in merged_names)
    expected_names = sorted(person.name for person in model.list_active_people())
    assert names == expected_names, f"the roster is {names}, not {expected_names}"


def check_new_dataset(model, samples):
    """Check a dataset that has just been frozen against decisions, and against the splits of earlier datasets."""
    frozen_hashes = {sample.sha256 for sample in samples}
    for photo in model.list_required_photos():
        if photo.decision:
            is_frozen = photo.sha256 in frozen_hashes
            assert is_frozen == (photo.decision != "drop"), f"a decision is lost: {photo.decision} {photo.path}"
    for sample in samples:
        photo = model.photos[sample.sha256]
        assert photo.source in model.sources, f"{photo.path} is frozen after its source was removed"
        if sample.name is None:
            assert photo.owner.split != "holdout" or photo.volunteer != photo.owner.volunteer, (
                f"a person changed split: {photo.path} of the held-out {photo.owner.name} is in the unlabeled pool"
            )
        elif not photo.is_optional:
            assert sample.name == photo.owner.name, f"a decision is lost: {photo.path} is frozen as {sample.name}"
            assert photo.owner.split in (None, sample.split), f"a person changed split: {sample.name} to {sample.split}"
            if photo.owner.split is None and photo.is_trained:
                assert sample.split == "train", f"a person changed split: {photo.path} is held out as {sample.name}"


def _normalize_text(text):
    """Decode JSON's escapes, fold case, and turn separators into spaces."""
    text = re.sub(r"\\u([0-9a-f]{4})", lambda escape: chr(int(escape[1], 16)), text)
    return text.casefold().replace("_", " ").replace("-", " ")
