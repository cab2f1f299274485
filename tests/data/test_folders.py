import struct

import numpy as np
import pytest
from PIL import Image, features

from occfast.data import read_images

GREY = np.arange(24, dtype=np.uint8).reshape(4, 6) * 10
COLOUR = np.stack([GREY, 255 - GREY, GREY // 2], axis=-1)
PALETTE = Image.fromarray(GREY // 10)
PALETTE.putpalette(COLOUR.tobytes())


def save(path, image=GREY, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(path, **options)


def test_names_and_labels_come_in_natural_order(tmp_path):
    names = ("label_2/1.png", "label_2/9.PNG", "label_2/10.Bmp", "label_10/deep/a.pgm", "loose.tif", "Zoë/顔 1.png")
    for value, name in enumerate(names):
        save(tmp_path / name, GREY + value)
    images = read_images(tmp_path)
    assert images.names == names
    assert images.labels == ("label_2", "label_2", "label_2", "label_10", "", "Zoë")
    np.testing.assert_array_equal(images.pixels, [GREY + value for value in range(6)])


def test_clutter_is_left_out_and_links_are_followed_once(tmp_path):
    root = tmp_path / ".hidden root"
    for name in ("a/1.png", ".ipynb_checkpoints/1.png", "__MACOSX/a/1.png", "../elsewhere/2.png"):
        save(root / name)
    for name in ("a/._1.png", ".DS_Store", "a/Thumbs.db", "README"):
        (root / name).write_text("clutter")
    (root / "b").symlink_to(tmp_path / "elsewhere")
    (root / "a/loop").symlink_to(root)
    assert read_images(root).names == ("a/1.png", "b/2.png")


@pytest.mark.parametrize(
    ("name", "image", "expected"),
    [
        ("16.png", GREY.astype(np.uint16) * 257, GREY),
        ("16.pgm", GREY.astype(np.uint16) * 257, GREY),
        ("16.tif", GREY.astype(">u2") * 257, GREY),
        ("float.tif", GREY / np.float32(255), GREY),
        ("bits.png", GREY > 100, (GREY > 100) * 255),
        ("grey_as_rgb.png", Image.fromarray(GREY).convert("RGB"), GREY),
        ("grey_alpha.png", Image.fromarray(GREY).convert("LA"), GREY),
        ("palette.gif", PALETTE, COLOUR),
        ("cmyk.tif", Image.fromarray(COLOUR).convert("CMYK"), COLOUR),
        ("alpha.png", np.dstack([COLOUR, (GREY > 100) * np.uint8(255)]), np.where(GREY[..., None] > 100, COLOUR, 255)),
    ],
)
def test_every_pixel_format_gives_the_picture(tmp_path, name, image, expected):
    save(tmp_path / name, image)
    np.testing.assert_array_equal(read_images(tmp_path).pixels, [expected])


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif"])
def test_exif_rotation_is_applied(tmp_path, name):
    exif = Image.Exif()
    exif[0x0112] = 6
    save(tmp_path / name, exif=exif, **({"quality": 100} if name == "a.jpg" else {}))
    np.testing.assert_allclose(read_images(tmp_path).pixels[0].astype(int), np.rot90(GREY, -1), atol=2)


@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
def test_a_malformed_tag_does_not_stop_the_rotation(tmp_path, name):
    orientation, text_for_a_number = struct.pack("<HHII", 0x112, 3, 1, 6), struct.pack("<HHI4s", 0x128, 2, 4, b"dpi")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + orientation + text_for_a_number + bytes(4)
    save(tmp_path / name, exif=exif, quality=100)
    np.testing.assert_allclose(read_images(tmp_path).pixels[0].astype(int), np.rot90(GREY, -1), atol=2)


def test_one_colour_image_makes_all_colour_unless_told_otherwise(tmp_path):
    for name, image in {"1.png": GREY, "2.png": COLOUR, "3.png": GREY}.items():
        save(tmp_path / name, image)
    tripled = np.dstack([GREY] * 3)
    np.testing.assert_array_equal(read_images(tmp_path).pixels, [tripled, COLOUR, tripled])
    np.testing.assert_allclose(read_images(tmp_path, colour=False).pixels[1], COLOUR @ [0.299, 0.587, 0.114], atol=0.6)
    (tmp_path / "2.png").unlink()
    np.testing.assert_array_equal(read_images(tmp_path, colour=True).pixels, [tripled, tripled])


def test_mixed_sizes_need_a_size(tmp_path):
    save(tmp_path / "a.png", np.full((4, 6), 9, np.uint8))
    save(tmp_path / "b.jpg", np.full((300, 200), 200, np.uint8))
    with pytest.raises(ValueError, match=r"b\.jpg is 300 high and 200 wide, but .*a\.png is 4 high.*give a size"):
        read_images(tmp_path)
    np.testing.assert_array_equal(read_images(tmp_path, (5, 3)).pixels, [np.full((5, 3), 9), np.full((5, 3), 200)])
    assert read_images(tmp_path, size=7).pixels.shape == (2, 7, 7)


@pytest.mark.parametrize("size", [0, (3, -1), (1, 2, 3), 2.5, "32"])
def test_a_bad_size_is_refused(tmp_path, size):
    save(tmp_path / "a.png")
    with pytest.raises(ValueError, match="size must be"):
        read_images(tmp_path, size)


@pytest.mark.parametrize("suffix", ["png", "jpg", "pgm", "bmp"])
@pytest.mark.parametrize("kept", [0, 12, 600])
def test_a_damaged_image_is_named(tmp_path, suffix, kept):
    path = tmp_path / f"broken.{suffix}"
    save(path, np.random.default_rng(0).integers(0, 256, (40, 40), np.uint8))
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(ValueError, match=f"cannot read the image .*broken.{suffix}"):
        read_images(tmp_path)


@pytest.mark.skipif("avif" not in features.get_supported_modules(), reason="this Pillow lacks AVIF")
def test_a_decoders_own_kind_of_error_names_the_image_too(tmp_path):
    save(path := tmp_path / "broken.avif", COLOUR)
    path.write_bytes(path.read_bytes().replace(b"av01", b"none"))
    with pytest.raises(ValueError, match=r"cannot read the image .*broken\.avif"):
        read_images(tmp_path)


def test_floats_outside_the_unit_range_are_refused_rather_than_clipped(tmp_path):
    save(tmp_path / "a.tif", GREY.astype(np.float32))
    with pytest.raises(ValueError, match=r"a\.tif: its values run from 0 to 230"):
        read_images(tmp_path)


def test_an_empty_or_missing_folder_is_named(tmp_path):
    with pytest.raises(ValueError, match="holds no images"):
        read_images(tmp_path)
    with pytest.raises(FileNotFoundError, match="absent is not a folder"):
        read_images(tmp_path / "absent")
