"""Hashes of Python code that leave out what decides no result: comments, layout, docstrings and error messages."""

import ast
import functools
from collections.abc import Iterable
from pathlib import Path

from harness.support.keys import key_of

CORE_FOLDER = Path(__file__).parents[1]

# Code that mentions one of these can turn its own documentation into a prompt.
_READS_DOCUMENTATION = {"__doc__", "getdoc", "getsource", "description", "paper", "model_json_schema"}


def code_digest(files: Iterable[Path]) -> str:
    """A hash of a plugin's or an application's files. Text that the code could read back stays in it."""
    paths = list(files)
    uses = [_text_that_is_read(path.read_bytes()) for path in paths if not path.is_relative_to(CORE_FOLDER)]
    keeps = any(documentation for documentation, _ in uses), any(messages for _, messages in uses)
    return key_of(sorted(_digest(path.read_bytes(), *keeps) for path in paths))


@functools.cache
def core_digest(*parts: str) -> str:
    """A hash of some of harness's own folders and files, named as in `core_digest("chain", "support/keys.py")`."""
    paths = [CORE_FOLDER / part for part in parts]
    return code_digest(file for path in paths for file in ([path] if path.suffix else path.rglob("*.py")))


@functools.cache
def _text_that_is_read(source: bytes) -> tuple[bool, bool]:
    """Whether the code may read documentation, and whether it may read the message of an error that it catches."""
    nodes = list(ast.walk(ast.parse(source)))
    names = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    names |= {node.name for node in nodes if isinstance(node, ast.alias)}
    names |= {"__doc__" for node in nodes if "__doc__" in (getattr(node, "id", ""), getattr(node, "value", ""))}
    return bool(names & _READS_DOCUMENTATION), any(isinstance(node, ast.ExceptHandler) and node.name for node in nodes)


@functools.cache
def _digest(source: bytes, keeps_documentation: bool, keeps_messages: bool) -> str:
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if not keeps_documentation:
            _drop_documentation(node)
        if not keeps_messages and isinstance(node, ast.Raise) and isinstance(node.exc, ast.Call):
            node.exc.args = [argument for argument in node.exc.args if not _is_text(argument)]
    return key_of(ast.unparse(tree))


def _drop_documentation(node: ast.AST) -> None:
    if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
        node.body = [line for line in node.body if not (isinstance(line, ast.Expr) and _is_text(line.value))]
    if isinstance(node, ast.ClassDef):
        node.body = [line for line in node.body if not _sets_the_paper(line)]
    if isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] == "Field":
        node.keywords = [keyword for keyword in node.keywords if keyword.arg != "description"]


def _sets_the_paper(line: ast.stmt) -> bool:
    return isinstance(line, ast.Assign) and ast.unparse(line.targets[0]) == "paper"


def _is_text(node: ast.expr) -> bool:
    return isinstance(node, ast.JoinedStr) or (isinstance(node, ast.Constant) and isinstance(node.value, str))
