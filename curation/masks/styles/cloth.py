"""A sewn mask with a seam down the middle and a bound edge."""

import numpy as np

from curation.masks.styles.base import FabricCanvas, MaskGeometry, MaskStyle, compute_gaussian, draw_dashes


def _draw_fabric(canvas: FabricCanvas) -> None:
    x, y = canvas.x, canvas.y
    canvas.add_folds(1.3)
    canvas.height_map += 5 * np.exp(-np.hypot(x, 2) / 26) - 2 * compute_gaussian(x, 30) * compute_gaussian(y - 66, 14)
    if canvas.rng.random() < 0.75:
        canvas.height_map -= 0.5 * compute_gaussian(x, 1.2)
        stitches = 0.08 * compute_gaussian(abs(x) - 2.6, 0.5) * draw_dashes(y, 3)
        canvas.albedo *= 1 - 0.15 * compute_gaussian(x, 0.9) - stitches
    canvas.height_map += 0.7 * compute_gaussian(canvas.edge_distance - 2.2, 2)
    canvas.albedo *= 1 - 0.14 * compute_gaussian(canvas.edge_distance - 5, 0.8)
    canvas.albedo *= 1 + 0.02 * canvas.generate_noise(0.9, 0.9)


STYLE = MaskStyle(
    MaskGeometry(
        top_offset=32,
        inset=3,
        jaw_position=4.0,
        slope=lambda t: 1.3 * t * t / (t * t + 0.3),
        side_curvature=-1,
        nose_clearance=2,
        flattening=0.4,
        strap_width=3,
    ),
    _draw_fabric,
    colors=("#1f2023", "#1f2023", "#27334f", "#55585e", "#e9e7e2", "#782a36", "#4c5a42", "#3f6591", "#c9a5a8"),
    trim_color="#1f2023",
    strap_colors=(),
    pattern_probability=0.4,
)
