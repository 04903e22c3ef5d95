"""Renders synthetic masks on bare faces. Only `batch` needs more than NumPy, OpenCV and Pillow."""
