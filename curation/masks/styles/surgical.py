"""A disposable mask with three pleats, a nose wire and welded edges."""

import numpy as np

from curation.masks.styles.base import (
    FABRIC_HEIGHT_MM,
    FabricCanvas,
    MaskGeometry,
    MaskStyle,
    compute_gaussian,
    compute_soft_step,
    draw_dashes,
)


def _draw_fabric(canvas: FabricCanvas) -> None:
    x, y = canvas.x, canvas.y
    canvas.add_folds(0.9)
    opening = compute_soft_step(canvas.side_distance - 14, 40)
    for pleat_y in (33, 55, 77):
        # A pleat is pinned at the sides and pulled open in the middle. It hangs over the next one, and shades it.
        fold_y = pleat_y + canvas.rng.uniform(-3, 3) + 5 * compute_gaussian(x, 45)
        fold_distance = y - (fold_y + 1.3 * canvas.generate_noise(30, 200))
        depth = (0.45 + 0.55 * opening) * (1 + 0.25 * canvas.generate_noise(35, 200))
        shadow_weight = compute_soft_step(fold_distance, 1.0)
        canvas.height_map += 2.2 * depth * compute_gaussian(fold_distance + 3, 7)
        shadow = 0.2 * compute_gaussian(fold_distance, 2.2) + 0.09 * compute_gaussian(fold_distance, 8)
        canvas.albedo *= 1 - depth * shadow_weight * shadow
        canvas.albedo *= 1 + 0.06 * compute_gaussian(fold_distance + 1.5, 1.5)
    top_lines = compute_gaussian(y - 2.5, 0.7) + compute_gaussian(y - 10, 0.7)
    bottom_line = compute_gaussian(y - FABRIC_HEIGHT_MM + 5, 0.7)
    side_lines = compute_gaussian(canvas.side_distance - 2.5, 0.7) + compute_gaussian(canvas.side_distance - 6, 0.7)
    welds = (top_lines + bottom_line) * draw_dashes(x, 3) + side_lines * draw_dashes(y, 3)
    canvas.albedo *= 1 - 0.16 * np.minimum(welds, 1)
    canvas.height_map += 0.7 * compute_gaussian(y - 6.2, 1.8) * compute_soft_step(48 - abs(x), 4)
    trim = compute_soft_step(np.maximum(4 - y, 6 - canvas.side_distance), 1.2)
    canvas.trim_alpha += canvas.rng.choice((0.2, 0.45, 0.7)) * trim


STYLE = MaskStyle(
    MaskGeometry(
        top_offset=29,
        inset=5,
        jaw_position=4.3,
        slope=lambda t: 1.15 * t * t / (t * t + 0.15),
        side_curvature=0.5,
        nose_clearance=3,
        flattening=0.7,
    ),
    _draw_fabric,
    colors=("#9cc8e8", "#a9d2ec", "#86b9e2", "#b4d8e6", "#9fd6cf", "#f1f2f4", "#f1f2f4", "#26272b", "#efc6d0"),
    trim_color="#f4f5f6",
    strap_colors=("#f0f0ee",),
    has_matching_dark_trim=True,
)
