"""A table's image cell as the `data:` URL that a request carries."""

import base64
import io
from pathlib import Path

import harness

_MOST_BYTES = 20 * 2**20


def image_url(cell: str, folder: Path, where: str) -> str:
    """The `data:` URL of a table cell's image.

    `cell` is empty, such a URL already, or a file's path from `folder`. Nothing is fetched.
    """
    if not cell:
        return ""
    from PIL import Image

    try:
        if cell.startswith("data:image/"):
            content = base64.b64decode(cell.partition(",")[2])
        else:
            with (folder / Path(cell.replace("\\", "/")).expanduser()).open("rb") as file:
                content = file.read(_MOST_BYTES + 1)
        if len(content) > _MOST_BYTES:
            raise ValueError(f"it is over {_MOST_BYTES >> 20} MiB")
        with Image.open(io.BytesIO(content), formats=["PNG", "JPEG", "WEBP", "GIF", "BMP"]) as picture:
            picture.load()
            return f"data:image/{str(picture.format).lower()};base64,{base64.b64encode(content).decode()}"
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise harness.HarnessError(
            f"{where}: the image '{cell[:80]}' cannot be read ({getattr(error, 'strerror', None) or error}). "
            "Give the path of a PNG, JPEG or WebP file, relative to the table."
        ) from None
