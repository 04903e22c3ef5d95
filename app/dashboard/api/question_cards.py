"""Formats a question about a copy, a pair of people, an ambiguous name or a group as a review card."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from app.dashboard import formatting
from app.dashboard.api.cards import CardDetail, DecisionOption, ReviewCard, format_card_key
from app.dashboard.api.photo_cards import REFERENCE_TITLES, build_photo_card
from curation.catalog.groups import UNKNOWN_GROUP
from curation.reports.review_details import (
    MAX_REFERENCE_FACES,
    CopyQuestion,
    GroupQuestion,
    PairQuestion,
    QuestionReview,
    ReferenceKind,
    WikidataQuestion,
)
from curation.review import questions
from curation.roster import parse_wikidata_id

_COPY_OPTIONS = (
    DecisionOption(questions.COPY, "A copy", "d", "A copy", "bad"),
    DecisionOption(questions.DIFFERENT, "Another photo", "k", "Kept", "good"),
)
_SAME_PERSON_OPTION = DecisionOption(questions.SAME, "One person: keep out of training", "k", "One person", "good")
_DISTINCT_OPTION = DecisionOption(questions.DISTINCT, "Two people", "d", "Two people", "bad")
_NO_ITEM_OPTION = DecisionOption(questions.NO_ITEM, "None of them", "0", "None of them")
_UNKNOWN_GROUP_OPTION = DecisionOption(UNKNOWN_GROUP, "Unknown", "0", "Unknown")


def build_question_card(review: QuestionReview, get_group_names: Callable[[], Sequence[str]]) -> ReviewCard:
    """Return the card of `review`. `get_group_names` is called only for a question about a group."""
    match review.question:
        case CopyQuestion() as question:
            card = _build_copy_card(question)
        case PairQuestion() as question if question.further_people and review.key.other_id:
            card = _build_alias_card(question, review.key.id, review.key.other_id)
        case PairQuestion() as question:
            card = _build_pair_card(question)
        case WikidataQuestion() as question:
            card = _build_wikidata_card(question)
        case GroupQuestion() as question:
            card = _build_group_card(question, get_group_names())
    card = replace(card, key=format_card_key(review.key), seen=review.version)
    answer = review.answer
    if answer is None:
        return card
    option = next((option for option in card.offers if option.value == answer.value), None)
    outcome = option.done if option else answer.value
    history_entry = f"{outcome}, said {answer.reviewer}, {formatting.format_timestamp(answer.answered_at)}"
    return replace(card, chosen=option, history=[history_entry])


def _build_copy_card(question: CopyQuestion) -> ReviewCard:
    best_face_id = question.photo.details.other_face_id
    return replace(
        build_photo_card(question.photo),
        offers=_COPY_OPTIONS,
        chosen=None,
        score="",
        beside=[best_face_id] if best_face_id else [],
        beside_title=REFERENCE_TITLES[ReferenceKind.BEST_COPY],
    )


def _build_pair_card(question: PairQuestion) -> ReviewCard:
    first_name = question.first.name
    second_name = question.second.name
    if question.is_test_overlap:
        note = "May be in a test source"
        explanation = f"{first_name} looks like {second_name}, who is in a test source."
        options = [_SAME_PERSON_OPTION]
    else:
        note = "Seem to be one person"
        evidence = "look alike" if question.score else "differ only in accents or punctuation"
        explanation = (
            f"{first_name} (left) and {second_name} (right) {evidence}. "
            "A merge puts all the photos under one of the names."
        )
        options = [
            DecisionOption(questions.AS_FIRST, f"Merge as {first_name}", "1", f"Merged as {first_name}", "good"),
            DecisionOption(questions.AS_SECOND, f"Merge as {second_name}", "2", f"Merged as {second_name}", "good"),
        ]
    return ReviewCard(
        title=f"{first_name} and {second_name}",
        note=note,
        offers=[*options, _DISTINCT_OPTION],
        score=f"score {question.score:.1f}" if question.score else "",
        faces=question.first.face_ids,
        beside=question.second.face_ids,
        beside_title=second_name,
        why=explanation,
    )


def _build_alias_card(question: PairQuestion, first_id: int, second_id: int) -> ReviewCard:
    """Return the card of three or more names. `question.first`, the least similar, can also be decided alone."""
    first_name = question.first.name
    second_name = question.second.name
    other_people = {second_id: question.second, **question.further_people}
    other_names = ", ".join(person.name for person in other_people.values())
    options = [
        DecisionOption(
            f"{questions.ALL_AS_PREFIX}{person_id}",
            f"Merge all as {person.name}",
            _get_shortcut_key(index),
            f"Merged as {person.name}",
            "good",
        )
        for index, (person_id, person) in enumerate({first_id: question.first, **other_people}.items())
    ]
    partial_label = f"{first_name} into {second_name}"
    distinct_label = f"{first_name} is not {second_name}"
    faces_per_person = MAX_REFERENCE_FACES // len(other_people)
    return ReviewCard(
        title=f"{other_names} and {first_name}",
        note="Seem to be one person",
        offers=[
            *options,
            DecisionOption(questions.AS_SECOND, f"Only merge {partial_label}", "k", f"Merged {partial_label}", "good"),
            replace(_DISTINCT_OPTION, label=distinct_label, done=distinct_label),
        ],
        score=f"score {question.score:.1f}" if question.score else "",
        faces=question.first.face_ids,
        beside=[face_id for person in other_people.values() for face_id in person.face_ids[:faces_per_person]],
        beside_title=other_names,
        why=f"{first_name} (left) and {other_names} (right) look alike. A merge puts all the photos under one name.",
    )


def _build_wikidata_card(question: WikidataQuestion) -> ReviewCard:
    options = []
    details = []
    for index, (wikidata_id, description) in enumerate(question.descriptions.items()):
        label = f"{description or 'No description'} ({wikidata_id})"
        options.append(DecisionOption(wikidata_id, label, _get_shortcut_key(index), wikidata_id, "good"))
        url = f"https://www.wikidata.org/wiki/{parse_wikidata_id(wikidata_id)}"
        details.append(CardDetail(wikidata_id, description or wikidata_id, url))
    return ReviewCard(
        title=question.person.name,
        note="Which of these is meant?",
        offers=[*options, _NO_ITEM_OPTION],
        faces=question.person.face_ids,
        why="Wikidata has several people of this name. Commons waits for a choice.",
        facts=details,
    )


def _build_group_card(question: GroupQuestion, group_names: Sequence[str]) -> ReviewCard:
    options = [
        DecisionOption(name, name, _get_shortcut_key(index), name, "good") for index, name in enumerate(group_names)
    ]
    return ReviewCard(
        title=question.person.name,
        note=f"Estimated as {question.estimated_group}" if question.estimated_group else "",
        offers=[*options, _UNKNOWN_GROUP_OPTION],
        score=f"{question.confidence:.0%}" if question.estimated_group else "",
        faces=question.person.face_ids,
        why="The estimate was too unsure to use. A group serves only balance and fairness reports.",
    )


def _get_shortcut_key(option_index: int) -> str:
    """Return 1 to 9 for the first nine options, and no key for the others."""
    return str(option_index + 1) if option_index < 9 else ""
