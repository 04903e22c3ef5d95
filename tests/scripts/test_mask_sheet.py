from PIL import Image

from scripts import mask_sheet
from tests.support import projects


def test_mask_sheet_draws_four_rows_of_tiles(yunet, tmp_path):
    portrait = Image.new("RGB", (512, 512))
    portrait.paste(Image.open(projects.get_lfw_photo_path("Alejandro_Toledo", 0)), (99, -5))  # where the astronaut is
    portrait.save(tmp_path / "portrait.png")
    mask_sheet.main(tmp_path / "portrait.png", tmp_path / "sheet.jpg")
    tile_width, tile_height = mask_sheet.TILE_SIZE
    with Image.open(tmp_path / "sheet.jpg") as sheet:
        assert sheet.size == (mask_sheet.COLUMN_COUNT * tile_width, 4 * tile_height)
