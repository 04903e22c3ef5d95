"""An image sitemap or a sitemap index. An image without a caption in the sitemap is tagged from its page."""

import gzip
import io
import zlib
from collections.abc import Iterator
from xml.etree.ElementTree import Element

from defusedxml import ElementTree

from crawler.sources import html_parser
from crawler.sources.base import ScanContext, SourceItem, resolve_item_url
from crawler.sources.page_client import FetchFunction, open_page_client
from crawler.web import urls
from crawler.web.transport import HttpResponse
from curation.enums import RETRYABLE_REASONS, Reason
from curation.errors import FacemillError, Unusable
from curation.files.tables import sanitize_text
from curation.runtime.progress import track_progress

MAX_BYTES = 52_428_800
MAX_REQUESTS = 5_000
"""The number of child sitemaps and pages that one listing may fetch."""
_MAX_CONSECUTIVE_FAILURES = 3


def list_items(scan_context: ScanContext) -> Iterator[SourceItem]:
    with open_page_client(scan_context) as fetch_page:
        yield from iter_sitemap_items(scan_context, fetch_page, fetch_page(scan_context.location))


def iter_sitemap_items(
    scan_context: ScanContext, fetch_page: FetchFunction, response: HttpResponse
) -> Iterator[SourceItem]:
    """Yield the tagged images of the sitemap in `response`.

    A transient failure of a child sitemap or page is raised after the last item, so that the listing is repeated.
    """
    walker = _SitemapWalker(scan_context, fetch_page)
    item_count = 0
    tagged_count = 0
    with track_progress("Reading the sitemap", None, "pictures") as advance:
        for item in walker.walk_sitemap(response, is_root=True):
            advance(1)
            item_count += 1
            if item.names or scan_context.options.person:
                tagged_count += 1
                yield item
    if walker.retryable_error:
        raise walker.retryable_error
    if not walker.image_count:
        hint = " ".join(scan_context.notes[:3]) or "Add an image sitemap, or the pages themselves."
        raise FacemillError(f"the sitemap lists no images. {hint}")
    html_parser.report_untagged(scan_context, item_count - tagged_count)


class _SitemapWalker:
    def __init__(self, scan_context: ScanContext, fetch_page: FetchFunction) -> None:
        self.image_count = 0
        self.retryable_error: Unusable | None = None
        self._scan_context = scan_context
        self._fetch_page = fetch_page
        self._request_count = 0
        self._consecutive_failure_count = 0

    def walk_sitemap(self, response: HttpResponse, is_root: bool) -> Iterator[SourceItem]:
        """Yield every image of a sitemap. Child sitemaps are followed only if `is_root`."""
        try:
            root = _parse_sitemap(response.body)
        except FacemillError as error:
            if is_root:
                raise
            self._scan_context.report_problem(f"{response.url} is left out: {error}")
            return
        for entry in root.iterfind("{*}url"):
            yield from self._iter_entry_items(entry, response.url)
        if not is_root:
            return
        for child in root.iterfind("{*}sitemap"):
            child_url = urls.join_url(response.url, _get_child_text(child, "loc"))
            if child_response := self._try_fetch(child_url):
                yield from self.walk_sitemap(child_response, is_root=False)

    def _iter_entry_items(self, entry: Element, base_url: str) -> Iterator[SourceItem]:
        page_url = urls.join_url(base_url, _get_child_text(entry, "loc"))
        uncaptioned_items = {}
        for image in entry.iterfind("{*}image"):
            self.image_count += 1
            caption = " | ".join(filter(None, (_get_child_text(image, "title"), _get_child_text(image, "caption"))))
            item = SourceItem(
                urls.join_url(base_url, _get_child_text(image, "loc")),
                self._scan_context.caption_matcher.find_names(caption),
                page=page_url,
                caption=caption or None,
                license=_get_child_text(image, "license") or None,
            )
            if caption:
                yield resolve_item_url(item)
            else:
                uncaptioned_items[item.origin] = item
        if uncaptioned_items and (response := self._try_fetch(page_url)):
            yield from self._tag_from_page(response, uncaptioned_items)

    def _tag_from_page(self, response: HttpResponse, uncaptioned_items: dict[str, SourceItem]) -> Iterator[SourceItem]:
        """Yield the values of `uncaptioned_items` (keyed by URL) with the captions and opt-outs of their page."""
        try:
            document = html_parser.parse_html(response)
        except Unusable as error:
            self._scan_context.report_problem(f"{response.url} is left out: {error}.")
            return
        for page_item, image_urls in html_parser.extract_images(self._scan_context, document, response.url):
            for url in image_urls & uncaptioned_items.keys():
                item = uncaptioned_items[url]
                if not item.names:
                    item.names = page_item.names
                    item.caption = page_item.caption
        rejection = html_parser.find_opt_out(document)
        for item in uncaptioned_items.values():
            item.rejection = rejection
            yield resolve_item_url(item)

    def _try_fetch(self, url: str) -> HttpResponse | None:
        """Fetch `url`, or report the failure and return None. A run of transient failures is raised."""
        self._request_count += 1
        if self._request_count > MAX_REQUESTS:
            raise FacemillError(f"the sitemap needs over {MAX_REQUESTS:,} pages to be read. Add a smaller part of it.")
        try:
            response = self._fetch_page(url)
        except Unusable as error:
            if error.reason in RETRYABLE_REASONS:
                self._consecutive_failure_count += 1
                if self._consecutive_failure_count == _MAX_CONSECUTIVE_FAILURES:
                    raise  # the site is down, and every further request would take as long to fail
                self.retryable_error = error
            self._scan_context.report_problem(f"{urls.redact_credentials(url)} is left out: {error}.")
            return None
        self._consecutive_failure_count = 0
        return response


def _parse_sitemap(body: bytes) -> Element:
    """Return the root element of a plain or gzipped sitemap."""
    try:
        if body.startswith(b"\x1f\x8b"):
            body = gzip.GzipFile(fileobj=io.BytesIO(body)).read(MAX_BYTES + 1)
        if len(body) > MAX_BYTES:
            raise Unusable(Reason.TOO_MANY_BYTES, f"the limit for a sitemap is {MAX_BYTES:,} bytes")
        root: Element = ElementTree.fromstring(body.lstrip())
    except (OSError, EOFError, zlib.error, SyntaxError, ValueError, LookupError) as error:
        raise FacemillError(f"the response is not a readable sitemap ({error}). Check the URL.") from None
    if root.tag.rpartition("}")[2] not in ("urlset", "sitemapindex"):
        raise FacemillError("the response is not a sitemap. Check the URL, or add it with --kind page.")
    return root


def _get_child_text(element: Element, name: str) -> str:
    return sanitize_text(element.findtext(f"{{*}}{name}"))
