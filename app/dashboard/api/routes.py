"""The HTTP routes besides Streamlit's: thumbnails, downloads of a run's files, and the review grid's JSON."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any
from urllib.parse import urlencode

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import QueryParams
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.routing import Route

from app.dashboard.api import review, thumbnails
from app.dashboard.server_context import ServerContext
from curation.config import loader
from curation.errors import FacemillError, Unusable, explain_error
from curation.masks.settings import MaskSettings
from curation.store.base import PhotoMissingError
from trainer import runs

DOWNLOAD_LABELS = {
    runs.MODEL_FILE: "Download model",
    runs.RELATION_FILE: "Relation model",
    runs.MODEL_CARD_FILE: "Model card",
}
"""The files of a run that can be downloaded, and the text of their links."""

_NO_CACHE_HEADERS = {"Cache-Control": "no-store"}
_MASK_QUERY_KEYS = ("styles", "colours", "patterns")


def create_routes(context: ServerContext) -> list[Route]:
    return [
        _create_jpeg_route("/face/{id:int}", partial(_render_face, context)),
        _create_jpeg_route("/photo/{hash}", partial(_render_photo, context)),
        Route("/run/{run}/{file}", partial(_serve_run_file, context)),
        _create_json_route("/desk/queue", lambda body, _: review.get_queue_cards(context, body)),
        _create_json_route("/desk/browse", lambda body, _: review.search_photo_cards(context, body)),
        _create_json_route("/desk/people", lambda body, _: review.list_matching_people(context, body)),
        _create_json_route("/desk/decide", partial(review.save_decisions, context)),
    ]


def build_face_url(face_id: int) -> str:
    return f"/face/{face_id}"


def build_masked_face_url(face_id: int, seed: int, settings: MaskSettings) -> str:
    """Return the URL of the face's thumbnail with the mask that `seed` selects from `settings`."""
    query = {"seed": seed, "styles": settings.styles, "colours": settings.colours, "patterns": settings.patterns}
    return f"{build_face_url(face_id)}?{urlencode(query, doseq=True)}"


def _render_face(context: ServerContext, request: Request) -> bytes:
    face_id = request.path_params["id"]
    query = request.query_params
    if "seed" not in query:
        return thumbnails.render_face_thumbnail(context.project, face_id)
    mask_settings = _parse_mask_settings(context.load_settings().mask, query)
    return thumbnails.render_face_thumbnail(context.project, face_id, mask_settings, int(query["seed"]))


def _parse_mask_settings(defaults: MaskSettings, query: QueryParams) -> MaskSettings:
    """Apply `query` to `defaults`. Other colors or patterns remove the texture, which would cover them."""
    settings = loader.apply_overrides(defaults, {key: query.getlist(key) for key in _MASK_QUERY_KEYS})
    if settings.colours == defaults.colours and settings.patterns == defaults.patterns:
        return settings
    return replace(settings, texture=None)


def _render_photo(context: ServerContext, request: Request) -> bytes:
    is_small = "small" in request.query_params
    max_size = thumbnails.FACE_THUMBNAIL_SIZE if is_small else thumbnails.PHOTO_THUMBNAIL_SIZE
    return thumbnails.render_photo_thumbnail(context.project, request.path_params["hash"], max_size)


def _serve_run_file(context: ServerContext, request: Request) -> Response:
    run_name = request.path_params["run"]
    file_name = request.path_params["file"]
    if file_name in DOWNLOAD_LABELS:
        # `run_name` is compared with existing directories and never joined to a path, which rules out traversal.
        for path in context.project.runs_directory.glob(f"*/{file_name}"):
            if path.parent.name == run_name:
                return FileResponse(path, filename=f"{run_name}-{file_name}", headers=_NO_CACHE_HEADERS)
    return Response(status_code=404)


def _create_jpeg_route(path: str, render_jpeg: Callable[[Request], bytes]) -> Route:
    """Return a GET route that responds with 404 if the image is missing or a parameter is invalid."""

    def handle_request(request: Request) -> Response:
        try:
            return Response(render_jpeg(request), media_type="image/jpeg", headers=_NO_CACHE_HEADERS)
        except PhotoMissingError, Unusable, FacemillError, ValueError, OverflowError:
            return Response(status_code=404)

    return Route(path, handle_request)


def _create_json_route(path: str, handler: Callable[[Any, str], review.JsonObject]) -> Route:
    """Return a POST route that calls `handler(body, reviewer)` in a thread, and reports a user's error as 400."""

    async def handle_request(request: Request) -> Response:
        try:
            response_body = await run_in_threadpool(handler, await request.json(), request.scope["user"])
        except KeyError, TypeError, ValueError:
            return JSONResponse({"problem": "The request is malformed: the page may be out of date. Reload it."}, 400)
        except Exception as error:
            message = explain_error(error)
            if message is None:
                raise
            return JSONResponse({"problem": message}, 400)
        return JSONResponse(response_body, headers=_NO_CACHE_HEADERS)

    return Route(path, handle_request, methods=["POST"])
