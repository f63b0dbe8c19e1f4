"""Fine-tuning rows from a user's table, in Alpaca, chat-messages, ShareGPT or prompt/completion form."""

import json
from pathlib import Path
from typing import Any

from harness.files.tables import cell_text, is_blank, match_columns, read_records
from harness.support.errors import HarnessError
from harness.vocabulary.chat import Message, Role
from harness.vocabulary.example import Example

_CHAT = ("messages", "conversations", "conversation", "chat")
_COLUMNS = {
    "prompt": (*_CHAT, "instruction", "prompt", "question", "request", "query", "input"),
    "input": ("input", "context"),
    "response": ("output", "completion", "response", "answer", "reply", "target"),
    "system": ("system", "system_prompt"),
}
_ROLES: dict[str, Role] = {"system": "system", "developer": "system", "user": "user", "human": "user"}
_ROLES |= dict.fromkeys(("assistant", "gpt", "chatgpt", "model", "bot"), "assistant")
_FORMS = "Use instruction and output, prompt and completion, messages, or conversations."


def read_examples(path: Path, encoding: str | None = None) -> list[Example]:
    """A chat's last assistant turn is its response."""
    return [example for _, example in read_rows(path, encoding)]


def read_rows(path: Path, encoding: str | None = None) -> list[tuple[dict[str, Any], Example]]:
    """Each row that is not empty: as the file holds it, and as an example."""
    records = read_records(path, _COLUMNS, ["prompt"], encoding)
    rows = [(record, _example(record, f"{path}, {place}")) for place, record in records if not is_blank(record)]
    if not rows:
        raise HarnessError(f"{path} has no rows. {_FORMS}")
    return rows


def _example(record: Any, where: str) -> Example:
    if not isinstance(record, dict):
        raise HarnessError(f"{where}: expected an object with named fields. {_FORMS}")
    # A table that mixes forms leaves the other forms' columns empty.
    names = match_columns([name for name, value in record.items() if not is_blank(value)], _COLUMNS)
    if "prompt" not in names:
        raise HarnessError(f"{where}: there is no prompt among {', '.join(map(str, record))[:200]}. {_FORMS}")
    cells = {column: _unpacked(record[name], name) for column, name in names.items()}

    def turns(column: str, role: Role) -> list[Message]:
        if isinstance(cells.get(column), list):
            return [_turn(turn, where) for turn in cells[column]]
        return [Message(role, cell_text(cells[column], names[column], where))] if column in cells else []

    asked = turns("prompt", "user")
    if not isinstance(cells["prompt"], list):
        asked = [Message("user", "\n\n".join(turn.content for turn in asked + turns("input", "user")))]
    is_whole = bool(asked) and asked[-1].role == "assistant"
    chat = [*turns("system", "system"), *asked, *([] if is_whole else turns("response", "assistant"))]
    while chat and chat[-1].role != "assistant":
        chat.pop()
    if not chat or not chat[-1].content or not any(turn.content for turn in chat if turn.role == "user"):
        raise HarnessError(f"{where}: a prompt and a response are both needed. Fill them in or delete the row.")
    return Example(tuple(chat[:-1]), chat[-1].content)


def _unpacked(value: Any, name: str) -> Any:
    """A CSV file holds a list of turns as JSON."""
    if isinstance(value, str) and value.lstrip().startswith("["):
        try:
            turns = json.loads(value)
        except (ValueError, RecursionError):
            return value
        if name.strip().lower() in _CHAT or (turns and all(isinstance(t, dict) and "role" in t for t in turns)):
            return turns
    return value


def _turn(turn: Any, where: str) -> Message:
    fields = {str(key).lower(): value for key, value in turn.items()} if isinstance(turn, dict) else {}
    role = str(fields.get("role") or fields.get("from")).strip().lower()
    if role not in _ROLES:
        raise HarnessError(f"{where}: a turn's role is '{role[:40]}'. Each must be system, user or assistant.")
    content = fields.get("content") or fields.get("value")
    if isinstance(content, list) and all(isinstance(part, dict) and "text" in part for part in content):
        content = "".join(str(part["text"]) for part in content)
    return Message(_ROLES[role], cell_text(content, "content", where))
