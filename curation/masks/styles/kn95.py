"""Two stiff panels, welded along a ridge down the middle."""

import numpy as np

from curation.masks.styles.base import (
    FabricCanvas,
    MaskGeometry,
    MaskStyle,
    compute_gaussian,
    compute_soft_step,
    draw_dashes,
)


def _draw_fabric(canvas: FabricCanvas) -> None:
    x, y = canvas.x, canvas.y
    ridge = 16 * np.exp(-np.hypot(x, 0.8) / 30)
    canvas.height_map += ridge + 0.8 * canvas.generate_noise(26, 20) + 0.15 * canvas.generate_noise(12, 6)
    canvas.height_map += 1.1 * compute_gaussian(x, 1.4)
    canvas.albedo *= 1 - 0.1 * compute_gaussian(x - 1.8, 1)
    for crease_y, slope in ((36, 0.03), (80, -0.06)):
        crease = y - crease_y - slope * abs(x)
        canvas.height_map -= 0.14 * np.hypot(crease, 1.5)
        crease_welds = 0.13 * compute_gaussian(crease, 0.8) * draw_dashes(x, 3.4)
        canvas.albedo *= 1 - crease_welds * compute_soft_step(abs(x) - 8, 4)
    weld_lines = compute_gaussian(canvas.edge_distance - 2.5, 0.8) + compute_gaussian(canvas.edge_distance - 5.5, 0.8)
    welds = weld_lines * draw_dashes(x + y, 3.4)
    canvas.albedo *= 1 - 0.17 * welds
    canvas.height_map += 0.7 * compute_gaussian(y - 11, 2.2) * compute_soft_step(34 - abs(x), 3)
    if canvas.rng.random() < 0.5:
        canvas.draw_text("KN95", 44, 60, 7)


STYLE = MaskStyle(
    MaskGeometry(
        top_offset=39,
        inset=5,
        jaw_position=4.2,
        slope=lambda t: 1.12 * t * t / (t + 0.12),
        side_curvature=1,
        nose_clearance=4,
        lip_clearance=8,
        strap_width=2.8,
    ),
    _draw_fabric,
    colors=("#f2f3f5", "#f2f3f5", "#f2f3f5", "#eeede8", "#242528", "#242528", "#a4a7ad"),
    trim_color="#f2f3f5",
    strap_colors=(),
)
