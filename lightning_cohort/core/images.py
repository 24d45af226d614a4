"""Open a problem's images, and tell prompts apart by them."""

import base64
import io
from typing import Any

from PIL import Image, ImageOps

from lightning_cohort.core.errors import CohortError, first_line


class ImagePrompt(tuple[int, ...]):
    """A prompt's token ids, with what a processor needs to compute its pixel values again.

    Every image has the same placeholder ids, and equal prompts are computed once. So two of
    these are equal only if their images are too.
    """

    text: str
    images: tuple[str | bytes, ...]
    options: dict[str, Any]

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, ImagePrompt) and super().__eq__(other) and vars(self) == vars(other)
        )

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash((tuple(self), self.images))


def open_image(image: str | bytes) -> Image.Image:
    """Open an image in RGB, rotated by its EXIF orientation, with transparent parts on white."""
    try:
        with Image.open(io.BytesIO(image) if isinstance(image, bytes) else image) as opened:
            picture = ImageOps.exif_transpose(opened).convert("RGBA")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        name = "its image" if isinstance(image, bytes) else f"its image {image}"
        is_missing = isinstance(error, FileNotFoundError)
        cause = "does not exist" if is_missing else f"is broken ({first_line(error)[:80]})"
        raise CohortError(
            f"{name} {cause}. A path is relative to the data file's folder, and a URL is not "
            "fetched. Correct it, remove the row, or use no images with `columns: {images: null}`."
        ) from None
    return Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture).convert("RGB")


def as_png(picture: Image.Image) -> bytes:
    buffer = io.BytesIO()
    picture.save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def data_url(image: str | bytes) -> str:
    return "data:image/png;base64," + base64.b64encode(as_png(open_image(image))).decode()
