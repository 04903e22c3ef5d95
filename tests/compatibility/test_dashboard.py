"""The dashboard keeps the URLs and JSON of release 0.1, and undoes answers that it stored."""

import json
import re
import subprocess
import sys

import httpx
import pytest
from streamlit.proto.BackMsg_pb2 import BackMsg
from streamlit.proto.ForwardMsg_pb2 import ForwardMsg
from websockets.sync.client import connect

from tests.compatibility.golden_files import assert_includes_golden, list_key_paths

TIMEOUT_SECONDS = 120
EMPTY_FILTER = dict.fromkeys(("person", "state", "reason", "source", "group", "masked", "quality"))


@pytest.fixture(scope="module")
def served_project(copy_project):
    return copy_project()


@pytest.fixture(scope="module")
def client(served_project):
    command = [sys.executable, "-m", "app", "-C", served_project.root, "serve", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            (url,) = re.findall(r"http://\S+", server.stdout.readline())
            with httpx.Client(
                base_url=url, transport=httpx.HTTPTransport(retries=8), timeout=TIMEOUT_SECONDS
            ) as client:
                yield client
        finally:
            server.terminate()


def post_json(client, path, **request):
    return client.post(path, json=request).raise_for_status().json()


def undo_answer(client, key):
    """Return the card of `key` as it was before the undo."""
    # A stale `seen` changes nothing, and the response has the current card.
    (card,) = post_json(client, "/desk/decide", items=[{"key": key, "seen": [0, 0]}], audit=False)["cards"]
    response = post_json(client, "/desk/decide", items=[{"key": key, "seen": card["seen"]}], audit=False)
    assert response["problem"] is None
    assert response["cards"][0]["chosen"] is None
    return card


def test_navigation_keeps_page_urls(client):
    request = BackMsg()
    request.rerun_script.SetInParent()
    with connect(f"ws://{client.base_url.netloc.decode()}/_stcore/stream", proxy=None) as websocket:
        websocket.send(request.SerializeToString())
        message = ForwardMsg()
        while not message.HasField("navigation"):
            message = ForwardMsg.FromString(websocket.recv(TIMEOUT_SECONDS))
    assert_includes_golden("page_urls", (f"/{page.url_pathname}" for page in message.navigation.app_pages))


def test_review_api_keeps_json_fields(client):
    responses = {
        "browse": post_json(client, "/desk/browse", filter=EMPTY_FILTER, count=120, after=0),
        "people": post_json(client, "/desk/people", text="volunteer"),
        "decide": post_json(client, "/desk/decide", items=[], audit=False),
        "queue": [
            post_json(client, "/desk/queue", queue=queue, count=5, skip=[])
            for queue in ("labels", "copies", "merges", "splits", "names", "groups", "audit")
        ],
    }
    assert_includes_golden("review_api_json", list_key_paths(responses))


def test_review_api_saves_reassignment(client, served_project):
    card = post_json(client, "/desk/browse", filter=EMPTY_FILTER, count=1, after=0)["cards"][0]
    item = {"key": card["key"], "seen": card["seen"], "value": "reassign", "to": {"name": "volunteer 03"}}
    assert post_json(client, "/desk/decide", items=[item], audit=False)["problem"] is None
    statement = "SELECT person_id FROM verdict WHERE 'face:' || tag_id = ?"
    assert served_project.query_scalar(statement, card["key"]) == served_project.get_person_id("volunteer 03")


def test_file_urls_serve_content(client, served_project):
    sha256 = served_project.query_scalar("SELECT sha256 FROM photo WHERE id = 1")
    for path in ("/face/1", "/face/1?seed=1&styles=cloth&colours=navy&patterns=dots", f"/photo/{sha256}?small"):
        assert client.get(path).headers["content-type"] == "image/jpeg", path
    (served_project.root / "runs/arcface-v1/README.md").write_text("model card")
    assert client.get("/run/arcface-v1/README.md").text == "model card"


def test_undo_reverts_released_merge(client, served_project):
    statement = "SELECT person_id, other_id, before FROM answer WHERE question = 'pair'"
    ((person_id, other_id, before),) = served_project.execute_sql(statement)
    moved_tag_ids = json.loads(before)["moved"]
    owner_statement = f"SELECT DISTINCT person_id FROM verdict WHERE tag_id IN ({', '.join(map(str, moved_tag_ids))})"
    assert served_project.query_scalar(owner_statement) == served_project.get_person_id("volunteer 08")

    card = undo_answer(client, f"pair:{person_id}:{other_id}")

    assert [offer["value"] for offer in card["offers"]][:3] == ["as first", "as second", "distinct"]
    assert served_project.query_scalar(owner_statement) == served_project.get_person_id("second name")
    statement = "SELECT kind FROM lookalike WHERE person_id = ? AND other_id = ?"
    assert served_project.query_scalar(statement, person_id, other_id) == "merge"


def test_undo_reverts_released_group_answer(client, served_project):
    def get_group():
        return next(row["group"] for row in served_project.run_json("groups") if row["person"] == "volunteer 11")

    assert get_group() == "B"
    undo_answer(client, f"group:{served_project.get_person_id('volunteer 11')}")
    assert get_group() != "B"


def test_undo_reverts_released_wikidata_answer(client, served_project):
    person_id = served_project.query_scalar("SELECT id FROM person WHERE wikidata = 'Q2'")
    undo_answer(client, f"item:{person_id}")
    assert served_project.query_scalar("SELECT wikidata FROM person WHERE id = ?", person_id) is None
    candidates = served_project.query_scalar("SELECT candidates FROM namesakes WHERE person_id = ?", person_id)
    assert json.loads(candidates).keys() == {"Q1", "Q2"}


def test_undo_reverts_released_copy_answer(client, served_project):
    tag_id = served_project.query_scalar("SELECT tag_id FROM answer WHERE question = 'copy'")
    statement = "SELECT action FROM decision JOIN photo USING (sha256) JOIN verdict ON photo_id = photo.id"
    statement += " WHERE tag_id = ? ORDER BY decision.id"
    assert served_project.execute_sql(statement, tag_id) == [("keep",)]
    undo_answer(client, f"copy:{tag_id}")
    assert served_project.execute_sql(statement, tag_id) == [("keep",), ("undo",)]
