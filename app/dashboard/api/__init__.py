"""HTTP routes: authentication, the review API and thumbnails."""
