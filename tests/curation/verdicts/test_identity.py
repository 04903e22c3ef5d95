"""Face selection and label checks on synthetic embeddings."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from curation.enums import PhotoState, Reason, ReviewAction, SourceRole
from curation.faces.embedding.embedders import normalize_vectors
from curation.matching.cohort_prior import load_cohort_prior
from curation.matching.score_normalization import Cohort
from curation.verdicts import duplicates, face_selection
from curation.verdicts.records import TaggedPhoto
from tests.support.synthetic_embeddings import AXIS_SCALES, LabelScenario, compute_state_fraction


def get_verdicts(items):
    return {item.verdict for item in items}


KEPT = (PhotoState.KEPT, None)
WRONG = (PhotoState.DROPPED, Reason.WRONG_PERSON)


def test_check_labels_finds_person_among_many_strangers():
    scenario = LabelScenario()
    person_items, strangers = scenario.add_photos(99, scenario.sample_center(), 6), scenario.add_photos(99, None, 40)
    scenario.check_labels()
    assert get_verdicts(person_items) == {KEPT}
    assert compute_state_fraction(strangers, PhotoState.KEPT) == 0
    assert compute_state_fraction(strangers, PhotoState.DROPPED) > 0.85
    assert min(item.score for item in person_items) > 0.9 > 0.05 > np.median([item.score for item in strangers])


def test_check_labels_keeps_nothing_if_all_are_strangers():
    scenario = LabelScenario()
    strangers = scenario.add_photos(99, None, 60)
    scenario.check_labels()
    assert get_verdicts(strangers) == {(PhotoState.REVIEW, Reason.TOO_FEW)}


def test_check_labels_requires_two_matching_photos():
    scenario = LabelScenario()
    unjudged, pair = (
        scenario.add_photos(97, None) + scenario.add_photos(98, None, 2),
        scenario.add_photos(99, scenario.sample_center(), 2, std=0.17),
    )
    scenario.check_labels()
    assert get_verdicts(unjudged) == {(PhotoState.REVIEW, Reason.TOO_FEW)}
    assert get_verdicts(pair) == {KEPT}


def test_check_labels_queues_weak_pairs_far_from_large_cohort():
    scenario = LabelScenario(person_count=100, photo_count=3)
    typical_items = list(scenario.items)
    isolated_items = []
    for person_id in range(200, 220):
        center = normalize_vectors(scenario.sample_center() + 0.05 * scenario.rng.standard_normal(128))
        isolated_items += scenario.add_photos(person_id, center, 2, std=0.23)
    scenario.check_labels()
    assert compute_state_fraction(isolated_items, PhotoState.REVIEW) == 1
    assert compute_state_fraction(typical_items, PhotoState.KEPT) > 0.98


def test_check_labels_counts_duplicates_once():
    scenario = LabelScenario()
    person_items, copies = (
        scenario.add_photos(99, scenario.sample_center(), 4),
        scenario.add_photos(99, scenario.sample_center(), 9, std=0.02),
    )
    scenario.check_labels({item.photo_id: copies[0].photo_id for item in copies})
    assert (get_verdicts(person_items), get_verdicts(copies)) == ({KEPT}, {WRONG})


def test_check_labels_queues_two_people_until_one_is_confirmed():
    scenario = LabelScenario()
    first, second = (
        scenario.add_photos(99, scenario.sample_center(), 7),
        scenario.add_photos(99, scenario.sample_center(), 6),
    )
    scenario.check_labels()
    assert get_verdicts(first + second) == {(PhotoState.REVIEW, Reason.TWO_PEOPLE)}
    second[0].action = ReviewAction.KEEP
    scenario.check_labels()
    assert (get_verdicts(second), get_verdicts(first)) == ({KEPT}, {(PhotoState.REVIEW, Reason.TWO_PEOPLE)})
    first[0].action = ReviewAction.DROP
    scenario.check_labels()
    assert get_verdicts(first) == {WRONG, (PhotoState.DROPPED, Reason.REJECTED)}


@pytest.mark.parametrize("people", [1, 4, 30])
def test_check_labels_suggests_alias_without_dropping_photos(people):
    scenario = LabelScenario(people)
    alias_items = scenario.add_photos(99, scenario.centers[0], 6)
    assert [(pair.person_id, pair.other_id) for pair in scenario.check_labels()] == [(99, 0)]
    assert {item.person_id for item in alias_items} == {99}
    assert compute_state_fraction(alias_items + scenario.items[:6], PhotoState.DROPPED) == 0
    assert compute_state_fraction(alias_items + scenario.items[:6], PhotoState.KEPT) > 0.8


def test_check_labels_handles_two_person_project():
    scenario = LabelScenario(2, 10)
    correct_items, strangers = (
        list(scenario.items),
        scenario.add_photos(0, None, 4) + scenario.add_photos(1, scenario.centers[0], 1),
    )
    assert scenario.check_labels() == []
    assert compute_state_fraction(correct_items, PhotoState.KEPT) >= 0.9
    assert compute_state_fraction(strangers, PhotoState.KEPT) == 0


def test_select_tagged_faces_assigns_one_face_per_tag():
    scenario = LabelScenario()
    faces = [
        scenario.create_face(scenario.sample_center(), prominence=9),
        scenario.create_face(scenario.centers[0]),
        scenario.create_face(scenario.centers[1]),
    ]
    tags = [TaggedPhoto(900 + person_id, 900, person_id, SourceRole.WEB, faces) for person_id in (0, 1, 2)]
    scenario.items += tags
    scenario.check_labels()
    assert [item.face for item in tags] == [faces[1], faces[2], faces[0]]
    assert [item.verdict for item in tags] == [KEPT, KEPT, WRONG]


def test_check_labels_never_drops_clean_source():
    scenario = LabelScenario()
    scenario.add_photos(98, scenario.sample_center(), 6, SourceRole.CLEAN)
    stranger, single = (
        scenario.add_photos(98, None, 1, SourceRole.CLEAN),
        scenario.add_photos(99, None, 1, SourceRole.CLEAN),
    )
    scenario.check_labels()
    assert (get_verdicts(stranger), get_verdicts(single)) == ({(PhotoState.REVIEW, Reason.WRONG_PERSON)}, {KEPT})


def test_check_labels_shifts_threshold_after_confirmations():
    scenario = LabelScenario(60)
    weak_matches = [scenario.add_photos(person_id, scenario.centers[person_id], 2, std=0.46) for person_id in range(60)]
    decided, others = (
        [item for person_items in half for item in person_items] for half in (weak_matches[:30], weak_matches[30:])
    )
    scenario.check_labels()
    before = compute_state_fraction(others, PhotoState.KEPT)
    for item in decided:
        item.action = ReviewAction.KEEP
    scenario.check_labels()
    assert compute_state_fraction(others, PhotoState.KEPT) > before


def test_cohort_equalizes_false_match_rates_across_groups():
    rng = np.random.default_rng(0)
    groups = [
        normalize_vectors(
            normalize_vectors(rng.standard_normal(128)) + std * AXIS_SCALES * rng.standard_normal((300, 128))
        )
        for std in (0.3, 0.45)
    ]
    vectors, people = np.concatenate(groups), np.arange(600)
    stats = Cohort(vectors, people, load_cohort_prior("dlib")).compute_stats(vectors, people)
    tight, loose = (
        stats[rows].compute_scores(stats[rows])[0][np.triu_indices(300, 1)] for rows in (slice(300), slice(300, 600))
    )
    threshold = np.quantile([tight, loose], 0.99)
    assert 0.67 < (tight > threshold).mean() / (loose > threshold).mean() < 1.5


def test_select_candidate_faces_skips_masked_bystander_only_beside_match():
    scenario = LabelScenario()
    (beside, alone) = scenario.add_photos(0, scenario.centers[0]) + scenario.add_photos(0, None)
    for item in (beside, alone):
        item.candidates.append(scenario.create_face(scenario.sample_center()))
        item.candidates[1].masked = True
    face_selection.select_candidate_faces(scenario.items, scenario.build_embeddings)
    assert [face.masked for face in beside.candidates] == [False]
    assert [face.masked for face in alone.candidates] == [False, True]


def test_select_candidate_faces_promotes_background_only_without_match():
    scenario = LabelScenario()
    [subject], [behind], [only] = (
        scenario.add_photos(0, scenario.centers[0]),
        scenario.add_photos(0, None),
        scenario.add_photos(99, None),
    )
    for item, center in (
        (subject, scenario.sample_center()),
        (behind, scenario.centers[0]),
        (only, scenario.sample_center()),
    ):
        item.background_faces = (scenario.create_face(center, prominence=0.1),)
    [expected_face] = behind.background_faces
    scenario.check_labels()
    assert (behind.face, behind.verdict, subject.verdict) == (expected_face, KEPT, KEPT)
    assert [len(item.background_faces) for item in (subject, behind, only)] == [1, 0, 1]


def test_select_candidate_faces_prefers_recurring_background_person():
    scenario = LabelScenario()
    items = scenario.add_photos(99, scenario.sample_center(), 6) + scenario.add_photos(99, None, 9)
    person_center = scenario.sample_center()
    faces = [scenario.create_face(person_center, prominence=0.1) for _ in items]
    for item, face in zip(items, faces, strict=True):
        item.background_faces = (face,)
    scenario.check_labels()
    assert [item.face for item in items] == faces
    assert get_verdicts(items) == {KEPT}


def test_select_tagged_faces_skips_face_of_another_tag():
    scenario = LabelScenario()
    [settled] = scenario.add_photos(0, scenario.centers[0])
    other = scenario.create_face(scenario.sample_center(), prominence=0.5)
    scenario.items.append(
        new_item := TaggedPhoto(900, settled.photo_id, 99, SourceRole.WEB, [*settled.candidates, other])
    )
    scenario.check_labels()
    assert new_item.face is other


def test_check_labels_exempts_clean_source_from_cohort_penalty():
    items_by_role = {}
    for role in (SourceRole.WEB, SourceRole.CLEAN):
        scenario = LabelScenario(person_count=2, photo_count=2)
        items_by_role[role] = scenario.add_photos(9, scenario.sample_center(), 6, role, std=0.36)
        scenario.check_labels()
    assert (
        compute_state_fraction(items_by_role[SourceRole.WEB], PhotoState.KEPT)
        < compute_state_fraction(items_by_role[SourceRole.CLEAN], PhotoState.KEPT)
        == 1
    )


@pytest.mark.parametrize("stranger_count", [250, 1000])
def test_check_labels_retains_few_true_photos_among_many_strangers(stranger_count):
    scenario = LabelScenario()
    strangers = scenario.add_photos(99, None, stranger_count)
    person_items = scenario.add_photos(99, scenario.sample_center(), 6)
    scenario.check_labels()
    assert compute_state_fraction(person_items, PhotoState.DROPPED) == 0
    assert compute_state_fraction(strangers, PhotoState.KEPT) == 0


def test_check_labels_lowers_confidence_under_name_with_many_strangers():
    scores = []
    for stranger_count in (0, 100):
        scenario = LabelScenario()
        center = scenario.sample_center()
        scenario.add_photos(99, center, 8)
        [weak_match] = scenario.add_photos(99, center, std=0.45)
        scenario.add_photos(99, None, stranger_count)
        scenario.check_labels()
        scores.append(weak_match.score)
    assert scores[0] > scores[1] + 0.05


@pytest.mark.parametrize("condition", [{"yaw": 60}, {"size": 26}, {"blur": 0.95}])
def test_check_labels_raises_confidence_of_hard_face_with_low_score(condition):
    scenario = LabelScenario()
    [item] = scenario.add_photos(0, None)
    scenario.check_labels()
    easy_verdict, easy_score = item.verdict, item.score
    item.candidates = [replace(item.face, **condition)]
    scenario.check_labels()
    assert easy_verdict == WRONG
    assert item.state is PhotoState.REVIEW
    assert item.score > 3 * easy_score


def test_check_labels_never_drops_face_that_cannot_be_judged():
    scenario = LabelScenario()
    items = [item for person_id in range(30) for item in scenario.add_photos(person_id, None)]
    for item in items:
        item.candidates = [replace(item.candidates[0], yaw=70, size=24, blur=1)]
    scenario.check_labels()
    assert {item.state for item in items} == {PhotoState.REVIEW}


def test_check_labels_embeds_second_view_only_for_unmatched_turned_faces():
    scenario = LabelScenario()
    [unmatched], [matched], _ = (scenario.add_photos(0, center) for center in (None, scenario.centers[0], None))
    for item in (unmatched, matched):
        item.candidates[0].yaw = 50
    scenario.check_labels()
    first_score = unmatched.match
    requested_faces = []

    def embed_second_views(faces):
        requested_faces.extend(faces)
        return {face.id: normalize_vectors(scenario.centers[0]) for face in faces}

    scenario.check_labels(embed_second_views=embed_second_views)
    assert requested_faces == [unmatched.face]
    assert unmatched.match > first_score + 1


def create_noisy_scenario():
    scenario = LabelScenario()
    for person_id, center in enumerate(scenario.centers):
        scenario.add_photos(person_id, center, 3, std=0.4)
        scenario.add_photos(person_id, None, 4)
    return scenario


def test_check_labels_strictness_moves_photos_between_kept_and_review_only():
    scenario = create_noisy_scenario()
    kept_ids, dropped_ids = [], []
    for strictness in ("low", "medium", "high"):
        scenario.check_labels(strictness=strictness)
        kept_ids.append({item.tag_id for item in scenario.items if item.state is PhotoState.KEPT})
        dropped_ids.append({item.tag_id for item in scenario.items if item.state is PhotoState.DROPPED})
    assert kept_ids[0] > kept_ids[1] > kept_ids[2]
    assert dropped_ids[0] == dropped_ids[1] == dropped_ids[2] != set()


def test_check_labels_ignores_item_order():
    scenario = create_noisy_scenario()
    scenario.check_labels()
    expected_verdicts = {item.tag_id: item.verdict for item in scenario.items}
    scenario.rng.shuffle(scenario.items)
    scenario.check_labels()
    assert {item.tag_id: item.verdict for item in scenario.items} == expected_verdicts


def test_check_labels_changes_little_when_one_photo_is_removed():
    scenario = create_noisy_scenario()
    scenario.check_labels()
    expected_scores = {item.tag_id: item.match for item in scenario.items}
    removed_item = scenario.items.pop(0)
    scenario.check_labels()
    other_items = [item for item in scenario.items if item.person_id != removed_item.person_id]
    assert np.median([abs(item.match - expected_scores[item.tag_id]) for item in other_items]) < 0.03


def test_check_labels_ignores_embedding_dimension():
    scenario = create_noisy_scenario()
    scenario.check_labels()
    expected_scores = [item.match for item in scenario.items]
    # The cohort's sample depends on the coordinates, so scores may differ by sampling noise.
    projection = np.linalg.qr(scenario.rng.standard_normal((512, 128)))[0].T.astype(np.float32)
    scenario.vectors = list(np.array(scenario.vectors) @ projection)
    scenario.samples = replace(scenario.samples, vectors=scenario.samples.vectors @ projection)
    scenario.check_labels()
    assert np.median(np.abs(np.subtract([item.match for item in scenario.items], expected_scores))) < 0.1


def test_check_labels_keeps_photos_of_one_person_under_three_names():
    for person_count in (0, 30):
        scenario = LabelScenario(person_count)
        center = scenario.sample_center()
        items = [item for person_id in (97, 98, 99) for item in scenario.add_photos(person_id, center, 6)]
        scenario.check_labels()
        assert compute_state_fraction(items, PhotoState.KEPT) > 0.9


def add_placeholder(scenario, name_count=300):
    """Add a recompressed copy of one picture under each of `name_count` new names, and return the copies."""
    center = scenario.sample_center()
    return [scenario.add_photos(1000 + index, center, std=0.02)[0] for index in range(name_count)]


def test_check_labels_ignores_placeholder_in_cohort():
    scenario = create_noisy_scenario()
    items = list(scenario.items)
    scenario.check_labels()
    expected_fraction = compute_state_fraction(items, PhotoState.KEPT)
    add_placeholder(scenario)
    scenario.check_labels()
    assert compute_state_fraction(items, PhotoState.KEPT) == pytest.approx(expected_fraction, abs=0.02)


@pytest.mark.parametrize(
    ("action", "expected_states"),
    [
        (None, {PhotoState.REVIEW: 1, PhotoState.DROPPED: 299}),
        (ReviewAction.KEEP, {PhotoState.KEPT: 1, PhotoState.DROPPED: 299}),
        (ReviewAction.DROP, {PhotoState.DROPPED: 300}),
    ],
)
def test_resolve_duplicates_asks_one_question_about_placeholder(action, expected_states):
    scenario = LabelScenario()
    copies = add_placeholder(scenario)
    copies[0].action = action
    scenario.check_labels({item.photo_id: copies[0].photo_id for item in copies})
    duplicates.resolve_duplicates(copies)
    assert Counter(item.verdict[0] for item in copies) == expected_states
