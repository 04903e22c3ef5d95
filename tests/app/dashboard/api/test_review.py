"""The review grid's endpoints, on SQLite and on PostgreSQL."""

from dataclasses import asdict

import pytest
from sqlalchemy import delete, insert, select, update

from curation.catalog import funnel
from curation.catalog.person_decisions import read_person_decisions
from curation.catalog.tables.analysis import FacePair
from curation.catalog.tables.collection import Person, WikidataCandidates
from curation.catalog.tables.people import Lookalike, PersonDecision
from curation.catalog.tables.verdicts import Answer, Verdict
from curation.enums import PhotoState, Reason, ReviewAction
from curation.reports import search, statistics
from curation.review import audit
from curation.review.decisions import DecisionRequest
from curation.review.queues import ReviewQueue
from tests.support.decisions import commit_decisions


@pytest.fixture(params=[False, True], ids=["sqlite", "postgres"])
def on_postgres(request):
    return request.param


def fetch_cards(client, queue, count=120, skipped_keys=()):
    return client.post("/desk/queue", json={"queue": queue, "count": count, "skip": skipped_keys}).json()["cards"]


def fetch_search_results(client, **filter_values):
    """Return the cards of every page."""
    cards = []
    cursor = 0
    while cursor is not None:
        request = {"filter": asdict(search.PhotoFilter(**filter_values)), "after": cursor, "count": 17}
        response = client.post("/desk/browse", json=request).json()
        cards += response["cards"]
        cursor = response["after"]
    return cards


def post_decisions(client, *items, is_audit=False):
    return client.post("/desk/decide", json={"items": items, "audit": is_audit}).json()


def make_item(card, **fields):
    return {"key": card["key"], "seen": card["seen"], **fields}


def get_tag_id(card):
    return int(card["key"].split(":")[1])


def get_person_number(record):
    return int(record["name"].removeprefix("Person "))


def take_snapshot(project):
    """Return everything in the catalog that a decision can change and an undo restores."""
    verdicts = select(Verdict.tag_id, Verdict.state, Verdict.reason, Verdict.person_id, Verdict.face_id)
    queries = [verdicts, *(select(table.__table__) for table in (Lookalike, WikidataCandidates, Person))]
    with project.catalog.read() as connection:
        return [sorted(map(repr, connection.execute(query))) for query in queries], read_person_decisions(connection)


def assert_cached_counts_match_catalog(project):
    with project.catalog.read() as connection:
        assert statistics.read_statistics(connection).funnel.counts == funnel.compute_funnel(connection).counts


def test_queues_have_documented_order_and_counted_length(synthetic_project, create_client):
    client = create_client("Ada")
    with synthetic_project.catalog.read() as connection:
        queue_lengths = statistics.read_statistics(connection).queue_lengths
        doubtful_query = select(Verdict.tag_id, Verdict.score).filter_by(reason=Reason.DOUBTFUL)
        doubtful_scores = dict(connection.execute(doubtful_query).all())
        similarities = dict(connection.execute(select(FacePair.face_id, FacePair.likeness)).all())
    for queue in set(ReviewQueue) - {ReviewQueue.AUDIT, ReviewQueue.SPLITS}:
        assert len(fetch_cards(client, queue)) == queue_lengths[queue] > 0
    cards = fetch_cards(client, "labels")
    expected_tag_ids = sorted(doubtful_scores, key=lambda tag_id: abs(doubtful_scores[tag_id] - 0.5))
    assert [get_tag_id(card) for card in cards[: len(expected_tag_ids)]] == expected_tag_ids
    assert fetch_cards(client, "labels", 3, [card["key"] for card in cards[:2]]) == cards[2:5]
    assert get_tag_id(fetch_cards(client, "copies")[0]) == min(similarities, key=similarities.get)
    assert len({card["title"] for card in fetch_cards(client, "splits")}) == 1


@pytest.mark.parametrize("queue", list(ReviewQueue))
def test_decide_dequeues_card_and_undo_restores_catalog(synthetic_project, create_client, queue):
    client = create_client("Ada")
    snapshot = take_snapshot(synthetic_project)
    card = fetch_cards(client, queue)[0]
    assert card["offers"]
    for option in card["offers"]:
        target = {"id": 30} if option["value"] == "reassign" else None
        (decided_card,) = post_decisions(client, make_item(card, value=option["value"], to=target))["cards"]
        assert decided_card["chosen"] == option
        assert "Ada" in decided_card["history"][0]
        assert card["key"] not in [other["key"] for other in fetch_cards(client, queue)]
        assert_cached_counts_match_catalog(synthetic_project)

        (card,) = post_decisions(client, make_item(decided_card, made=decided_card["seen"]))["cards"]
        assert card["chosen"] is None
        assert take_snapshot(synthetic_project) == snapshot
        assert queue is ReviewQueue.AUDIT or fetch_cards(client, queue)[0]["key"] == card["key"]
        assert_cached_counts_match_catalog(synthetic_project)


def test_merge_queue_asks_once_for_one_person_under_three_names(synthetic_project, create_client):
    rows = [
        {"person_id": person_id, "kind": "merge", "other_id": 1, "score": score, "certain": False, "model": "dlib"}
        for person_id, score in ((2, 8), (3, 7), (4, 9))
    ]
    with synthetic_project.catalog.write() as connection:
        connection.execute(delete(Lookalike))
        connection.execute(insert(Lookalike), rows[:2])
    client = create_client("Ada")
    snapshot = take_snapshot(synthetic_project)
    (card,) = fetch_cards(client, "merges")
    assert card["title"] == "Person 1, Person 2 and Person 3"
    expected_results = [({1: 3, 2: 3}, 0), ({2: 1, 3: 1}, 0), ({1: 2, 3: 2}, 0), ({3: 1}, 1), ({}, 1)]
    for option, expected in zip(card["offers"], expected_results, strict=True):
        (decided_card,) = post_decisions(client, make_item(card, value=option["value"]))["cards"]
        assert decided_card["chosen"] == option
        assert (take_snapshot(synthetic_project)[1].merge_targets, len(fetch_cards(client, "merges"))) == expected
        assert_cached_counts_match_catalog(synthetic_project)
        (card,) = post_decisions(client, make_item(decided_card, made=decided_card["seen"]))["cards"]
        assert take_snapshot(synthetic_project) == snapshot

    with synthetic_project.catalog.write() as connection:
        connection.execute(insert(Lookalike), rows[2:])
    assert post_decisions(client, make_item(card, value=card["offers"][0]["value"]))["problem"]


@pytest.mark.parametrize("queue", sorted(set(ReviewQueue) - {ReviewQueue.AUDIT}))
def test_decide_rejects_whole_request_with_stale_version(synthetic_project, create_client, queue):
    ada = create_client("Ada")
    grace = create_client("Grace")
    card = fetch_cards(ada, queue)[0]
    other_card = fetch_cards(ada, queue, skipped_keys=[card["key"]])[0]
    first_value, second_value = (option["value"] for option in card["offers"][:2])
    post_decisions(ada, make_item(card, value=first_value))
    snapshot = take_snapshot(synthetic_project)

    response = post_decisions(grace, make_item(other_card, value=second_value), make_item(card, value=second_value))
    assert "Ada" in response["problem"]
    assert take_snapshot(synthetic_project) == snapshot

    (decided_card,) = post_decisions(grace, make_item(response["cards"][1], value=second_value))["cards"]
    assert decided_card["chosen"]["value"] == second_value


def test_decide_rejects_reassignment_to_deleted_person(synthetic_project, create_client):
    client = create_client("Ada")
    snapshot = take_snapshot(synthetic_project)
    item = make_item(fetch_cards(client, "labels")[0], value="reassign", to={"id": 9999})
    assert "no longer in the catalog" in post_decisions(client, item)["problem"]
    assert take_snapshot(synthetic_project) == snapshot


def test_undo_keeps_answer_in_history(synthetic_project, create_client):
    client = create_client("Ada")
    (card,) = post_decisions(client, make_item(fetch_cards(client, "merges")[0], value="as first"))["cards"]
    post_decisions(create_client("Grace"), make_item(card, made=card["seen"]))
    with synthetic_project.catalog.read() as connection:
        assert connection.execute(select(Answer.reviewer, Answer.undone_by)).all() == [("Ada", "Grace")]
        merge, undo = connection.execute(select(PersonDecision.__table__).order_by(PersonDecision.id))
    assert [(row.ruling, row.reviewer) for row in (merge, undo)] == [("merge", "Ada"), ("undo", "Grace")]
    assert (undo.value, undo.person_id, undo.other_id) == (str(merge.id), merge.person_id, merge.other_id)


def test_audit_decisions_update_noise_estimate(synthetic_project, create_client):
    client = create_client("Ada")
    wrong_card, *correct_cards = fetch_cards(client, "audit", 10)
    items = [make_item(wrong_card, value="drop"), *(make_item(card, value="keep") for card in correct_cards)]
    post_decisions(client, *items, is_audit=True)
    statistics.refresh_statistics(synthetic_project)
    with synthetic_project.catalog.read() as connection:
        assert statistics.read_statistics(connection).noise.audited == 10
        assert audit.estimate_label_noise(connection).wrong == 1


def test_refresh_statistics_keeps_concurrent_decision(synthetic_project, monkeypatch):
    with synthetic_project.catalog.write() as connection:
        statement = update(Verdict).where(Verdict.tag_id < 9)
        connection.execute(statement.values(state=PhotoState.REVIEW, reason=Reason.DOUBTFUL))
    compute_statistics = statistics._compute_statistics

    def compute_after_decision(*arguments):
        commit_decisions(synthetic_project, [DecisionRequest(1, ReviewAction.DROP)], "Ada")
        return compute_statistics(*arguments)

    monkeypatch.setattr(statistics, "_compute_statistics", compute_after_decision)
    statistics.refresh_statistics(synthetic_project)
    assert_cached_counts_match_catalog(synthetic_project)


@pytest.mark.parametrize(
    ("filter_values", "is_match"),
    [
        ({}, lambda row: True),
        ({"state": PhotoState.KEPT, "masked": True}, lambda row: row["state"] == "kept" and row["masked"]),
        ({"state": PhotoState.DROPPED, "reason": Reason.DUPLICATE}, lambda row: row["reason"] == "duplicate"),
        ({"state": PhotoState.REVIEW, "source": 4}, lambda row: row["state"] == "review" and row["id"] > 450),
        ({"person": 7, "quality": "Blurred"}, lambda row: row["name"] == "Person 7" and row["blur"] > 0.82),
        ({"group": "Indian"}, lambda row: get_person_number(row) % 6 == 3),
        ({"group": "unknown", "masked": False}, lambda row: get_person_number(row) % 6 == 5 and not row["masked"]),
        ({"state": PhotoState.FAILED}, lambda row: False),
    ],
)
def test_browse_returns_each_match_once(synthetic_project, create_client, monkeypatch, filter_values, is_match):
    monkeypatch.setattr(search, "MAX_SCANNED_TAGS", 100)
    tag_ids = [get_tag_id(card) for card in fetch_search_results(create_client("Ada"), **filter_values)]
    with synthetic_project.catalog.read() as connection:
        assert tag_ids == [row["id"] for row in funnel.iter_photo_records(connection) if is_match(row)]


def test_browse_offers_no_action_for_non_overridable_verdict(synthetic_project, create_client):
    reasons = [Reason.TEST_OVERLAP, Reason.DELETED_AT_SOURCE, Reason.WRONG_PERSON]
    with synthetic_project.catalog.write() as connection:
        for tag_id, reason in enumerate(reasons, 1):
            statement = update(Verdict).where(Verdict.tag_id == tag_id)
            connection.execute(statement.values(state=PhotoState.DROPPED, reason=reason))
    cards = fetch_search_results(create_client("Ada"), person=1)[:3]
    assert [[option["value"] for option in card["offers"]] for card in cards] == [[], [], ["keep", "drop", "reassign"]]


@pytest.mark.parametrize(
    ("text", "expected_names"), [("PERSON_30", ["Person 30"]), ("9", ["Person 19", "Person 29", "Person 9"]), ("%", [])]
)
def test_people_search_matches_any_part_of_name(create_client, text, expected_names):
    people = create_client("Ada").post("/desk/people", json={"text": text}).json()["people"]
    assert [person["name"] for person in people] == expected_names
