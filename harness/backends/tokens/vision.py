"""Turns a request's image into what a vision-language model reads."""

import base64
import io
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from harness.support.errors import HarnessError

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Vision:
    processor: Any = None
    options: dict[str, Any] = field(default_factory=dict)
    why_not: str = "this model takes no images"
    """Empty if it does."""

    @property
    def template(self) -> str | None:
        """The tokenizer's own template may know nothing of images."""
        template = getattr(self.processor, "chat_template", None)
        return template["default"] if isinstance(template, dict) else template

    def read(self, text: str, image: str) -> tuple[list[int], dict[str, "Tensor"]]:
        """The ids of rendered text, with its image token expanded; and the model's other inputs."""
        if self.why_not:
            raise HarnessError(f"The request has an image, but {self.why_not}.")
        settings = {**self.options, "add_special_tokens": False, "return_tensors": "pt"}
        inputs = dict(self.processor(text=[text], images=[[_picture(image)]], **settings))
        inputs.pop("attention_mask", None)
        return inputs.pop("input_ids")[0].tolist(), inputs


def for_module(pixels: dict[str, "Tensor"], ids: "Tensor", module: Any) -> dict[str, "Tensor"]:
    """Move image inputs to the model's device and number format. Token types are padded to the length of `ids`."""
    moved = {}
    for name, value in pixels.items():
        moved[name] = value.to(module.device, module.dtype if value.is_floating_point() else None)
        if name.endswith("token_type_ids"):
            moved[name] = ids.new_zeros(ids.shape)
            moved[name][:, : value.shape[1]] = value
    return moved


def _picture(url: str) -> Any:
    """Decode an image, upright and on white, as a person would see it. Nothing is ever fetched."""
    from PIL import Image, ImageOps

    header, _, content = url.partition(",")
    if not (header.startswith("data:image/") and header.endswith(";base64")):
        raise HarnessError("An image must be a base64 URL that starts with data:image/.")
    picture = ImageOps.exif_transpose(Image.open(io.BytesIO(base64.b64decode(content)))).convert("RGBA")
    return Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture).convert("RGB")
