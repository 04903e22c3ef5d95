"""Each service is mocked by a loopback server that follows its documented paging, limits and errors."""

import json
import logging
import time
from collections import Counter
from types import SimpleNamespace

import pytest

from crawler.collect import SourcesFailedError
from crawler.registry import manage
from crawler.registry.add import add_source
from crawler.sources import commons, flickr, openverse
from crawler.web import api_client, throttle
from curation.errors import FacemillError
from curation.review import ambiguous_names
from tests.support import requirements
from tests.support.http_server import (
    MockResponse,
    import_roster_text,
    list_person_rows,
    list_tag_rows,
    make_sequence_route,
)

API_KEY = "0123secret4567"

NAME_ONLY_OPTIONS = {"queries": ["{name}"]}


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """The API client's time moves only when it sleeps."""
    fake_time = SimpleNamespace(now=1000.0, time=time.time)
    fake_time.monotonic = lambda: fake_time.now
    fake_time.sleep = lambda seconds: setattr(fake_time, "now", fake_time.now + seconds)
    monkeypatch.setattr(api_client, "time", fake_time)
    monkeypatch.setattr(throttle, "time", fake_time)
    monkeypatch.setenv(flickr.API_KEY_VARIABLE, API_KEY)
    for name in (openverse.CLIENT_ID_VARIABLE, openverse.CLIENT_SECRET_VARIABLE):
        monkeypatch.delenv(name, raising=False)
    return fake_time


@pytest.fixture
def add_service(project, server):
    def add_service(kind, names="name\nAnn Lee\n", **options):
        import_roster_text(project, names)
        return add_source(project, kind, kind=kind, allow_hosts=[server.host], **options)

    return add_service


def make_claim(value, rank="normal"):
    return {"rank": rank, "mainsnak": {"snaktype": "value", "datavalue": {"value": value}}}


def mock_wikidata(server):
    human = [make_claim({"id": "Q5"})]
    unknown = {"rank": "normal", "mainsnak": {"snaktype": "somevalue"}}
    countries = [make_claim({"id": "Q90"}), make_claim({"id": "Q91"}), make_claim({"id": "Q92"}, "deprecated"), unknown]
    items = {
        "Q1": ("Ann Lee", {"P31": human, "P27": countries, "P373": [make_claim("Ann Lee (singer)")]}),
        "Q2": ("Ann Lee", {"P31": [make_claim({"id": "Q11424"})]}),
        "Q3": ("Ann Leeson", {"P31": human}),
        "Q6": ("Bo Li", {"P31": human}),
        "Q7": ("Bo Li", {"P31": human}),
        "Q90": ("Kenya", []),
        "Q91": ("Peru", []),
    }

    def handle_request(request):
        if request.query["action"] == "wbsearchentities":
            hits = [(key, label) for key, (label, _) in items.items() if label.startswith(request.query["search"])]
            return {"search": [{"id": key, "label": label, "description": f"about {key}"} for key, label in hits]}
        if not set(ids := request.query["ids"].split("|")) <= set(items):
            return {"error": {"code": "no-such-entity"}}
        entities = {
            item_id: {"id": item_id, "labels": {"mul": {"value": items[item_id][0]}}, "claims": items[item_id][1]}
            for item_id in ids
        }
        return {"entities": entities}

    server.routes["/wikidata"] = handle_request


def mock_commons(server, results):
    """`results` maps a search or a category to page ids. Half of the imageinfo comes in a continuation."""

    def make_image_info(number):
        fields = {"LicenseShortName": "CC BY-SA 4.0", "Artist": f'<a href="x">Artist &amp; {number}</a>', "Extra": 1.2}
        return {
            "url": f"{server.url}/original/{number}.jpg",
            "thumburl": f"{server.url}/thumb/{number}.jpg?utm={len(server.requests)}",
            "descriptionurl": f"{server.url}/wiki/{number}",
            "mime": "application/pdf" if number == 999 else "image/jpeg",
            "extmetadata": {name: {"value": value} for name, value in fields.items()} if number != 998 else [],
        }

    def handle_request(request):
        query = request.query
        assert query["generator"] == ("search" if "gsrsearch" in query else "categorymembers")
        ids = results.get(query.get("gsrsearch", "").removesuffix(" filetype:bitmap") or query["gcmtitle"], [])
        start = int(query.get("offset", 0))
        is_continuation = "iicontinue" in query
        if not (batch := ids[start : start + 50]):
            return {"batchcomplete": True}
        pages = [
            {"pageid": number, "index": index}
            | ({"imageinfo": [make_image_info(number)]} if number % 2 == is_continuation else {})
            for index, number in enumerate(batch)
        ]
        response = {"query": {"pages": pages[::-1]}}
        if not is_continuation:
            return response | {"continue": {"offset": start, "iicontinue": "x"}}
        return response | {"batchcomplete": True} | ({"continue": {"offset": start + 50}} if ids[start + 50 :] else {})

    mock_wikidata(server)
    server.routes["/commons"] = handle_request
    return handle_request


def mock_openverse(server, total, owner=lambda number: number):
    def handle_request(request):
        page, size = int(request.query["page"]), int(request.query["page_size"])
        if size > (50 if request.headers["Authorization"] == "Bearer token123" else 20) or page * size > 240:
            return MockResponse({"detail": "pagination depth may not exceed 240"}, 401)
        first = 1000 if "mask" in request.query["q"] else 0
        results = [
            {
                "id": str(number),
                "url": f"{server.url}/{number}.jpg",
                "license": "by",
                "license_version": "2.0",
                "tags": None,
            }
            | {"creator": f"creator {owner(number)}", "title": None}
            for number in range(first, first + total)[(page - 1) * size : page * size]
        ]
        return {"result_count": min(total, 240), "page_count": -(-min(total, 240) // size), "results": results}

    server.routes["/openverse/images/"] = handle_request
    return handle_request


def make_flickr_page(server, numbers, license="4"):
    photos = [
        {"id": str(number), "owner": f"{number}@N1", "license": license, "url_c": f"{server.url}/{number}.jpg"}
        for number in numbers
    ]
    return {"stat": "ok", "photos": {"page": 1, "pages": "900", "total": "450000", "photo": photos}}


def test_commons_collects_depictions_category_and_text_search(project, server, add_service, run_collect):
    results = {"haswbstatement:P180=Q1": list(range(60)), "Category:Ann Lee (singer)": [59, 60, 998, 999]}
    mock_commons(server, results | {'"Ann Lee" wearing a mask': [70]})
    add_service("commons")
    assert run_collect().stored_count == 62
    first = list_tag_rows(project)[0]
    assert (first.author, first.license, first.page) == ("Artist & 0", "CC BY-SA 4.0", f"{server.url}/wiki/0")
    assert (list_person_rows(project)[0].wikidata, list_person_rows(project)[0].nationality) == ("Q1", "Kenya;Peru")
    assert "(operator@example.org) httpx/" in server.requests[0].headers["User-Agent"]
    request_count = len(server.requests)
    assert run_collect().stored_count == 0
    assert len(server.requests) == request_count
    results["haswbstatement:P180=Q1"].append(61)
    assert run_collect(refresh=True).stored_count == 1


def test_commons_defers_ambiguous_name_until_resolved(project, server, add_service, run_collect, capsys):
    mock_commons(server, {"haswbstatement:P180=Q7": [1], '"Bo Li"': [2], '"Cy Unknown"': [3]})
    add_service("commons", "name,wikidata\nBo Li,\nCy Unknown,\nDee Typo,Q404\n", **NAME_ONLY_OPTIONS)
    run_collect()
    assert [row.name for row in list_tag_rows(project)] == ["Cy Unknown"]
    assert "facemill resolve`: Bo Li" in capsys.readouterr().err
    [ambiguous_name] = ambiguous_names.list_ambiguous_names(project)
    assert ambiguous_name.candidates == {"Q6": "about Q6", "Q7": "about Q7"}
    ambiguous_names.resolve_ambiguous_name(project, ambiguous_name.person_id, "q7")
    assert run_collect().stored_count == 2
    assert ambiguous_names.list_ambiguous_names(project) == []


def test_commons_obeys_maxlag_and_rate_limit(server, add_service, run_collect, clock):
    handle_request = mock_commons(server, {'"Ann Lee"': list(range(101))})
    times = []
    lag = MockResponse({"error": {"code": "maxlag"}}, headers=[("Retry-After", "7")])

    def report_lag_once(request):
        times.append(clock.now)
        return handle_request(request) if len(times) > 1 else lag

    server.routes["/commons"] = report_lag_once
    add_service("commons", **NAME_ONLY_OPTIONS)
    assert run_collect().stored_count == 101
    assert times[1] - times[0] >= 7
    assert min(later - earlier for earlier, later in zip(times, times[4:], strict=False)) >= 1


def test_openverse_obeys_result_and_rate_limits(server, add_service, run_collect, clock):
    mock_openverse(server, 500, owner=lambda number: number // 100)
    add_service("openverse")
    assert run_collect().stored_count == 30
    assert len(server.list_requests("/openverse")) == 24
    assert clock.now >= 1060
    assert server.requests[0].query["license_type"] == "commercial,modification"


def test_openverse_authenticates_with_client_credentials(server, add_service, run_collect, monkeypatch):
    monkeypatch.setenv(openverse.CLIENT_ID_VARIABLE, "identity9")
    monkeypatch.setenv(openverse.CLIENT_SECRET_VARIABLE, API_KEY)
    server.routes["/openverse/auth_tokens/token/"] = {"access_token": "token123", "expires_in": 3600}
    mock_openverse(server, 48)
    add_service("openverse", **NAME_ONLY_OPTIONS)
    assert run_collect().stored_count == 48
    assert server.requests[0].query["client_secret"] == API_KEY
    assert len(server.list_requests("/openverse")) == 2
    assert not any(request.headers["Authorization"] for request in server.requests[2:])


def test_search_limits_apply_across_queries_and_refreshes(project, server, add_service, run_collect):
    mock_openverse(server, 100, owner=lambda number: number // 10)
    add_service("openverse", per_person=12, per_owner=2)
    assert [run_collect().stored_count, run_collect(refresh=True).stored_count] == [12, 0]
    assert set(Counter(row.author for row in list_tag_rows(project)).values()) == {2}
    assert sum(int(row.item) >= 1000 for row in list_tag_rows(project)) == 6


@pytest.mark.parametrize("result_count", [27, 0])
def test_search_reports_shortfall(project, server, add_service, run_collect, capsys, result_count):
    mock_openverse(server, result_count)
    add_service("openverse", per_person=30, **NAME_ONLY_OPTIONS)
    assert run_collect().stored_count == result_count
    assert f"fewer than the 30 photos wanted of these people: Ann Lee ({result_count})" in capsys.readouterr().err
    assert manage.list_sources(project)[0].short == {"Ann Lee": result_count}


def test_search_resumes_after_quota_is_exhausted(project, server, add_service, run_collect, monkeypatch):
    handle_request = mock_openverse(server, 2)
    quota_response = MockResponse({"detail": "throttled"}, 429, [("Retry-After", "7200")])
    server.routes["/openverse/images/"] = lambda request: (
        quota_response if "Bo" in request.query["q"] else handle_request(request)
    )
    add_service("openverse", "name\nAnn\nBo\n", **NAME_ONLY_OPTIONS)
    for _ in range(2):
        with pytest.raises(SourcesFailedError, match="for 120 minutes"):
            run_collect()
    assert len(server.list_requests("/openverse")) == 2
    assert [(row.name, row.status) for row in list_tag_rows(project)] == 2 * [("Ann", "stored")]
    monkeypatch.setattr(throttle, "get_utc_now", lambda real=throttle.get_utc_now: real() + throttle.timedelta(hours=3))
    mock_openverse(server, 2)
    run_collect()
    assert [row.name for row in list_tag_rows(project)] == ["Ann", "Bo", "Ann", "Bo"]


def test_flickr_retries_api_errors_and_stops_at_repeated_page(project, server, add_service, run_collect):
    failure = {"stat": "fail", "code": 201, "message": "Sorry"}
    pages = (
        make_flickr_page(server, [1, 2]),
        make_flickr_page(server, [3], license="6"),
        make_flickr_page(server, [2, 4], license=11),
    )
    server.routes["/flickr"] = make_sequence_route(failure, b"<html>", *pages)
    add_service("flickr", **NAME_ONLY_OPTIONS)
    run_collect()
    assert [(row.item, row.license) for row in list_tag_rows(project)] == [
        ("1", "CC BY 2.0"),
        ("2", "CC BY 2.0"),
        ("4", "CC BY 4.0"),
    ]
    assert len(server.list_requests("/flickr")) == 6
    assert server.requests[0].query["license"] == "4,5,7,8,9,10,11,12"


def test_api_key_is_absent_from_logs_errors_and_files(project, server, add_service, run_collect, caplog, capsys):
    caplog.set_level(logging.INFO)
    server.routes["/flickr"] = {"stat": "fail", "code": 100, "message": f"Invalid API Key {API_KEY}"}
    add_service("flickr")
    with pytest.raises(SourcesFailedError, match=flickr.API_KEY_VARIABLE) as error_info:
        run_collect()
    assert server.requests[0].query["api_key"] == API_KEY
    assert API_KEY not in str(error_info.value) + caplog.text + "".join(capsys.readouterr())
    assert not any(API_KEY.encode() in path.read_bytes() for path in project.root.rglob("*") if path.is_file())


@pytest.mark.parametrize(
    "response", [{}, [1], {"items": []}, b"<html>", MockResponse(status=404), MockResponse(status=500)]
)
@pytest.mark.parametrize("kind", ["commons", "openverse", "flickr"])
def test_search_fails_on_malformed_response(project, server, add_service, run_collect, kind, response):
    mock_wikidata(server)
    server.routes |= dict.fromkeys(("/commons", "/openverse/images/", "/flickr"), response)
    add_service(kind)
    with pytest.raises(SourcesFailedError, match=rf"Source 1 \({kind}\)"):
        run_collect()
    assert manage.list_sources(project)[0].error


def test_search_requires_contact(server, add_service, run_collect):
    add_service("openverse")
    with pytest.raises(SourcesFailedError, match="contact"):
        run_collect(contact="")
    assert server.requests == []


def test_parse_item_reads_recorded_responses():
    def load_sample(*parts):
        return json.loads(requirements.require_shared_path("api-samples", *parts).read_text("utf-8"))

    items = [
        commons._parse_item(load_sample("commons", "imageinfo_page.json")),
        openverse._parse_item(load_sample("openverse", "images_search.json")["results"][0]),
        flickr._parse_item(load_sample("flickr", "search_photo_item.json")),
    ]
    assert [item.license for item in items] == ["CC BY-SA 4.0", "CC BY 2.0", "CC BY-NC-SA 2.0"]
    assert all(item.author and item.page and item.keywords and "<" not in item.author for item in items)


def test_api_client_reports_invalid_url_or_proxy(server, add_service, run_collect, monkeypatch):
    add_service("openverse")
    with pytest.raises(SourcesFailedError, match=r"PORT.*under \[collect\]"):
        run_collect(openverse_url="http://127.0.0.1:PORT/")
    monkeypatch.setenv("all_proxy", f"socks4://{server.host}")
    monkeypatch.delenv("no_proxy", raising=False)
    with pytest.raises(SourcesFailedError, match="ALL_PROXY"):
        run_collect()


def test_add_source_rejects_oversized_per_person(add_service):
    with pytest.raises(FacemillError, match="--per-person must be from 1"):
        add_service("openverse", per_person=10**20)


def test_api_client_rejects_oversized_response_without_retry(server, add_service, run_collect):
    server.routes["/openverse/images/"] = b"{}".ljust(api_client.MAX_RESPONSE_BYTES + 1)
    add_service("openverse")
    with pytest.raises(SourcesFailedError, match="over 20,000,000 bytes"):
        run_collect()
    assert len(server.requests) == 1
