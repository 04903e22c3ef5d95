"""Sample sources for the crawler's tests."""

TWO_PEOPLE_FILES = {"Ann_Lee/a.jpg": None, "Ann_Lee/2019/b": None, "Bo/c.JPG": None}
TWO_PEOPLE_LABELS = [("a.jpg", "Ann Lee"), ("b", "Ann Lee"), ("c.JPG", "Bo")]
WRAPPED_FILES = {"lfw/Ann/a.jpg": None, "lfw/Cy/c.jpg": None}

PAGE_HTML = """<html><head><base href="/img/"></head><body><a href="/next.html">Ann Lee</a>
<img src="small.jpg" srcset="mid.jpg 400w, big.jpg 1200w" alt="Ann Lee smiles">
<figure><img src="data:," data-src="both.jpg"><figcaption><b>Zoë Day</b> and Ann Lee</figcaption></figure>
<figure><img src="l.jpg" alt="Ann Lee"><img src="r.jpg" alt="Zoë Day"><figcaption>Ann Lee, Zoë Day</figcaption></figure>
<img src="stranger.jpg" alt="A passer-by. Photo by Ann Lee"><img src="logo.svg" alt="Ann Lee">
"""


def make_photo_urls(count, prefix=""):
    """Return `prefix/0.jpg`, `prefix/1.jpg` and so on."""
    return [f"{prefix}/{number}.jpg" for number in range(count)]
