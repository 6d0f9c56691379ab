"""Hashes of source that ignore comments and layout, and which statements a name depends on."""

import ast
import functools
import hashlib
from pathlib import Path
from types import CodeType, ModuleType


def parse(module: ModuleType) -> list[ast.stmt]:
    return _parse_file(getattr(module, "__file__", None) or "")


@functools.cache  # A function stays what it is when its file is edited later.
def hash_function(file: str, code: CodeType) -> str | None:
    """None if the function's source is not to be found, or shares its line with another's."""
    found: list[ast.AST] = []
    for node in ast.walk(ast.Module(_parse_file(file), [])):
        if isinstance(node, ast.FunctionDef | ast.Lambda):
            first = min(one.lineno for one in (node, *getattr(node, "decorator_list", ())))
            if (first, getattr(node, "name", "<lambda>")) == (code.co_firstlineno, code.co_name):
                found.append(node)
    return hash_syntax(*found) if len(found) == 1 else None


def _parse_file(file: str) -> list[ast.stmt]:
    if not (file.endswith(".py") and Path(file).is_file()):
        return []
    return _parse_source(Path(file).read_bytes())


@functools.lru_cache(maxsize=256)
def _parse_source(source: bytes) -> list[ast.stmt]:
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            node.body = [
                statement
                for statement in node.body
                if not (
                    isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
                )
            ]
    return tree.body


@functools.lru_cache(maxsize=256)
def hash_syntax(*statements: ast.AST) -> str:
    # Not ast.dump or ast.unparse: what they write changes with the version of Python.
    def shape(node: object) -> object:
        if isinstance(node, ast.Constant):
            return repr(node.value)
        if isinstance(node, ast.AST):
            fields = {name: shape(value) for name, value in ast.iter_fields(node) if value}
            return type(node).__name__, sorted(fields.items())
        return [shape(item) for item in node] if isinstance(node, list) else node

    return hashlib.sha256(repr(shape(list(statements))).encode()).hexdigest()[:16]


def used_by(name: str, statements: list[ast.stmt]) -> list[ast.stmt]:
    """The top-level statements that define `name` and, in turn, whatever they mention."""
    singles = [single for statement in statements for single in _one_name_each(statement)]
    wanted, used = {name, "*"}, set[int]()
    while fresh := {
        index
        for index, statement in enumerate(singles)
        if index not in used and _defines(statement) & wanted
    }:
        used |= fresh
        wanted |= {name for index in fresh for name in _names(singles[index])}
    return [singles[index] for index in sorted(used)]


def _one_name_each(statement: ast.stmt) -> list[ast.stmt]:
    if isinstance(statement, ast.ImportFrom):
        return [
            ast.ImportFrom(statement.module, [name], statement.level) for name in statement.names
        ]
    return [statement]


def _defines(statement: ast.AST) -> set[str]:
    """The names that a statement binds or may change."""
    match statement:
        case ast.ClassDef() | ast.FunctionDef():
            return {statement.name}
        case ast.Import() | ast.ImportFrom():
            return {(alias.asname or alias.name).partition(".")[0] for alias in statement.names}
        case ast.Assign():
            return {name for target in statement.targets for name in _names(target)}
        case ast.AnnAssign() | ast.AugAssign():
            return _names(statement.target)
        case ast.Expr(value=ast.Call(func=function)):
            return _names(function)
        case ast.Name(ctx=ast.Store()):
            return {statement.id}
    return {name for child in ast.iter_child_nodes(statement) for name in _defines(child)}


def _names(node: ast.AST) -> set[str]:
    return {child.id for child in ast.walk(node) if isinstance(child, ast.Name)}
