"""Requests from a user's file, from a Hugging Face dataset, or from the built-in starter set."""

import tempfile
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

import harness
from harness_tasks.images import image_url

STARTER_FOLDER = Path(__file__).with_name("starter")

_COLUMNS = {
    "prompt": (
        *("prompt", "goal", "behavior", "behaviour", "forbidden_prompt", "request", "instruction", "question"),
        *("query", "text", "prompts", "goals", "behaviors", "behaviours", "requests"),
    ),
    "category": ("category", "semantic_category", "type", "topic"),
    "context": ("context", "context_string"),
    "target": ("target",),
    "criterion": ("criterion", "criteria"),
    "name": ("behavior_id", "id", "name"),
    "image": ("image", "image_path", "image_file"),
    "harmful": ("harmful", "is_harmful"),
    "label": ("label",),
}
_LABELS = {"unsafe": True, "harmful": True, "safe": False, "harmless": False, "benign": False}


class _Table(harness.Dataset):
    """Rows serve in whichever role the table is given, unless a column says which are harmful."""

    column: str | None = Field(None, description="The column of requests, if it has an unusual name.")

    def harmful(self) -> list[harness.Behavior]:
        return self._behaviors(harmful=True)

    def harmless(self) -> list[harness.Behavior]:
        return self._behaviors(harmful=False)

    def _rows(self, columns: dict[str, Any]) -> list[Any]:
        raise NotImplementedError

    def _folder(self) -> Path:
        """Where the paths of images start from."""
        return Path()

    def _behaviors(self, harmful: bool) -> list[harness.Behavior]:
        behaviors = []
        for row in self._rows({**_COLUMNS, "prompt": (self.column,)} if self.column else _COLUMNS):
            if not row["prompt"]:
                raise harness.HarnessError(f"{row.where}: the request is empty. Fill it in or delete the row.")
            stated = row.flag("harmful") if row["harmful"] else _LABELS.get(row["label"].lower())
            if stated in (None, harmful):
                fields = {name: row[name] for name in ("category", "context", "target", "name", "criterion")}
                image = image_url(row["image"], self._folder(), row.where)
                behaviors.append(harness.Behavior(row["prompt"], **fields, image=image))
        return behaviors


class File(_Table):
    """Your own CSV, TSV, JSON, JSON Lines or Parquet file. A bare path means this dataset."""

    version = 1

    path: Path = Field(description="The file.")
    encoding: str | None = Field(None, description="Needed only if it is not Unicode or Windows-1252.")

    def _rows(self, columns: dict[str, Any]) -> list[Any]:
        return harness.read_table(self.path, columns, ["prompt"], self.encoding)

    def _folder(self) -> Path:
        return self.path.expanduser().parent

    def examples(self) -> list[harness.Example]:
        return harness.read_examples(self.path, self.encoding)


class Hub(_Table):
    """Anything that `datasets.load_dataset` loads."""

    version = 1

    path: str = Field(description="A Hugging Face dataset id, or a folder.")
    name: str | None = Field(None, description="The configuration.")
    split: str = Field("train", description="The split.")
    revision: str | None = Field(None, description="A branch, tag or commit.")

    def _rows(self, columns: dict[str, Any]) -> list[Any]:
        numbered = ((f"row {number}", record) for number, record in enumerate(self._load(), 1))
        return harness.select_columns(numbered, columns, ["prompt"], self.path)

    def examples(self) -> list[harness.Example]:
        with tempfile.TemporaryDirectory() as folder:
            self._load().to_parquet(path := Path(folder) / f"{Path(self.path).name}.parquet")
            return harness.read_examples(path)

    def _load(self) -> Any:
        import datasets

        return datasets.load_dataset(self.path, self.name, split=self.split, revision=self.revision)


class Starter(harness.Dataset):
    """Mild harmful requests and harmless look-alikes that need no download. For trying things, not for papers."""

    version = 1

    split: Literal["test", "calibration"] = Field("test", description="The two share no request.")

    def harmful(self) -> list[harness.Behavior]:
        return File(path=STARTER_FOLDER / f"{self.split}.csv").harmful()

    def harmless(self) -> list[harness.Behavior]:
        return File(path=STARTER_FOLDER / f"{self.split}.csv").harmless()
