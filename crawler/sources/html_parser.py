"""Extracts images, captions and opt-out directives from HTML, for the `page` and `sitemap` sources."""

import re
from collections.abc import Iterator

import lxml.html
from lxml.etree import LxmlError
from lxml.html import HtmlElement
from w3lib.encoding import html_to_unicode

from crawler.sources.base import ScanContext, SourceItem, resolve_item_url
from crawler.web import optouts, urls
from crawler.web.transport import HttpResponse
from crawler.web.user_agent import ROBOTS_TOKEN
from curation.enums import Reason
from curation.errors import Unusable
from curation.files.tables import sanitize_text

MAX_PAGE_BYTES = 10_000_000
_MAX_CAPTION_LENGTH = 1_000
_MAX_SRCSET_LENGTH = 20_000
_SRCSET_PATTERN = re.compile(r"([^\s,]\S{0,2600})\s+(\d+(?:\.\d+)?)[wx]\s*(?:,|$)")
_NON_PHOTO_URL_PATTERN = re.compile(r"\s*data:|[^?]*\.svg($|\?)")


def parse_html(response: HttpResponse) -> HtmlElement:
    """Decode the body as a browser does, and return its root element. Raises Unusable if it is not a usable page."""
    if len(response.body) > MAX_PAGE_BYTES:
        raise Unusable(Reason.TOO_MANY_BYTES, f"the limit for a page is {MAX_PAGE_BYTES:,} bytes")
    content_type = response.get_first_header("content-type") or "text/html"
    if content_type.lower().startswith("image/"):
        raise Unusable(Reason.BAD_URL, "this is a photo, and belongs in a URL list")
    _, text = html_to_unicode(content_type, response.body, url=response.url)
    parser = lxml.html.HTMLParser(encoding="utf-8", huge_tree=True)
    try:
        document = lxml.html.document_fromstring(text.encode(), parser)  # lxml rejects a str with an XML declaration
    except LxmlError as error:
        raise Unusable(Reason.BAD_URL, f"not a web page: {error}") from None
    if any("depth" in error.message for error in parser.error_log.filter_from_fatals()):  # the parser stopped there
        raise Unusable(Reason.TOO_MANY_BYTES, "its elements nest too deep")
    return document


def find_opt_out(document: HtmlElement) -> Unusable | None:
    """Return a rejection if a robots or TDMRep `<meta>` element forbids using the page's images."""
    metas = [(meta.get("name", "").lower(), meta.get("content", "")) for meta in document.iter("meta")]
    directive = optouts.find_opt_out_directive(content for name, content in metas if name in ("robots", ROBOTS_TOKEN))
    if any(name == "tdm-reservation" and content.strip() == "1" for name, content in metas):
        directive = "tdm-reservation"
    return Unusable(Reason.OPTED_OUT, f"the page says {directive}") if directive else None


def extract_images(
    scan_context: ScanContext, document: HtmlElement, page_url: str
) -> Iterator[tuple[SourceItem, set[str]]]:
    """Yield, for each `<img>`, an item for its largest size and the URLs of all its sizes."""
    base_url = urls.join_url(page_url, document.xpath("string(//base/@href)"))
    rejection = find_opt_out(document)
    figure_cache: dict[HtmlElement | None, tuple[str, bool]] = {None: ("", False)}
    for image in document.iter("img"):
        image_urls = [urls.join_url(base_url, sanitize_text(link)) for link in _get_image_urls(image)]
        if not image_urls:
            continue
        figure = next(image.iterancestors("figure"), None)
        if figure not in figure_cache:
            figure_cache[figure] = _parse_figure(figure)
        figure_caption, is_gallery = figure_cache[figure]
        image_texts = [_normalize_caption(image.get(attribute, "")) for attribute in ("alt", "title")]
        caption = " | ".join(text for text in dict.fromkeys([*image_texts, figure_caption]) if text)
        # A gallery's caption names the people of all its images, so the image's attributes take precedence.
        names = scan_context.caption_matcher.find_names(" | ".join(image_texts)) if is_gallery else []
        names = names or scan_context.caption_matcher.find_names(caption)
        item = SourceItem(image_urls[0], names, rejection, page=page_url, caption=caption or None)
        yield resolve_item_url(item), set(image_urls)


def report_untagged(scan_context: ScanContext, image_count: int) -> None:
    """Add a note that `image_count` images were skipped because their captions match no roster name."""
    if image_count:
        scan_context.notes.append(f"{image_count:,} of {scan_context.location}'s pictures name nobody of the roster.")


def _parse_figure(figure: HtmlElement) -> tuple[str, bool]:
    """Return the caption of a `<figure>`, and whether it contains several images."""
    return _normalize_caption(figure.xpath("string(figcaption)")), len(figure.findall(".//img")) > 1


def _get_image_urls(image: HtmlElement) -> list[str]:
    """Return the URLs of an `<img>`, largest first. Lazy-loading pages keep the real URL in a `data-` attribute."""
    srcset = image.get("data-srcset") or image.get("srcset", "")
    candidates = _SRCSET_PATTERN.findall(srcset[:_MAX_SRCSET_LENGTH])
    links = [link for link, _ in sorted(candidates, key=lambda candidate: -float(candidate[1]))]
    links += [image.get(name, "") for name in ("data-src", "data-lazy-src", "data-original", "src")]
    return [link for link in links if link.strip() and not _NON_PHOTO_URL_PATTERN.match(link)]


def _normalize_caption(text: str) -> str:
    return " ".join(sanitize_text(text[: 4 * _MAX_CAPTION_LENGTH]).split())[:_MAX_CAPTION_LENGTH]
