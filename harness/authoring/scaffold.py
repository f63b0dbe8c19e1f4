"""Writes a new plugin package."""

import keyword
import re
from pathlib import Path
from typing import Literal

from harness.files.atomic import write_file
from harness.plugins.defense import Defense
from harness.registry.finding import installed
from harness.support.errors import HarnessError

Stage = Literal["guard", "weights", "training"]


def new_defense(name: str, stage: Stage, folder: Path) -> list[Path]:
    import jinja2

    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9]*([-_][A-Za-z0-9]+)*", name) or len(name) > 60:
        raise HarnessError(f"'{name[:60]}' cannot name a defense. Use letters, digits and dashes, as in my-guard.")
    if name in installed(Defense):
        raise HarnessError(f"A defense called '{name}' is installed already. Choose another name.")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise HarnessError(f"{folder} exists and is not an empty folder. Choose another name or --out.")
    words = re.split("[-_]", name)
    title = "".join(word[0].upper() + word[1:] for word in words)
    # The prefix keeps a name such as `json` from hiding another module.
    names = {"name": name, "stage": stage, "module": "_".join(["defense", *words]).lower()}
    names["title"] = f"{title}Defense" if keyword.iskeyword(title) or title in ("Field", "Sequence") else title
    sources = jinja2.Environment(
        loader=jinja2.PackageLoader("harness.authoring"), keep_trailing_newline=True, trim_blocks=True
    )
    files = {
        folder / "pyproject.toml": "pyproject.toml",
        folder / "README.md": "README.md",
        folder / "src" / names["module"] / "__init__.py": f"{stage}.py",
        folder / "tests" / f"test_{names['module']}.py": "test.py",
    }
    for path, template in files.items():
        write_file(path, sources.get_template(f"{template}.jinja").render(names))
    return list(files)
