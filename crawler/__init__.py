"""Collects photos from directories, archives and the web into the catalog and the photo store."""
