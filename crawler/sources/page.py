"""A single web page. Its images are tagged from their captions and alt text, and no link is followed."""

from collections.abc import Iterator

from crawler.sources import html_parser, sitemap
from crawler.sources.base import ScanContext, SourceItem
from crawler.sources.page_client import open_page_client
from crawler.web import optouts
from curation.errors import FacemillError


def list_items(scan_context: ScanContext) -> Iterator[SourceItem]:
    """Yield the page's tagged images. If the URL serves a sitemap, yield those of the sitemap."""
    with open_page_client(scan_context) as fetch_page:
        response = fetch_page(scan_context.location)
        if optouts.is_sitemap(response.body):
            yield from sitemap.iter_sitemap_items(scan_context, fetch_page, response)
            return
        document = html_parser.parse_html(response)
        items = [item for item, _ in html_parser.extract_images(scan_context, document, response.url)]
    if not items:
        raise FacemillError("the page has no <img>. Scripts are not run; if they add its images, add the sitemap.")
    tagged_items = [item for item in items if item.names or scan_context.options.person]
    html_parser.report_untagged(scan_context, len(items) - len(tagged_items))
    yield from tagged_items
