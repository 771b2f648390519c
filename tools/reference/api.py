"""Renders the Python API reference from signatures, docstrings and attribute comments."""

import ast
import dataclasses
import inspect
import pkgutil
import re
import textwrap
from collections.abc import Iterator
from typing import Any, get_args, get_type_hints, is_protocol

from semgen import api, errors
from semgen.commands.record import RunRecord
from semgen.core.bundle import Bundle
from semgen.warehouse.tables import RUNS

_LINE_LENGTH = 100
_OTHER_NAMES = (
    "semgen.display.evaluation",
    "semgen.display.tuning",
    "semgen.display.explanation",
    "semgen.cli.main",
    "semgen.adapters.given.load_stored",
    "semgen.warehouse.store.Store",
    "semgen.warehouse.store.Store.read",
)
_EXAMPLE = """\
```python
from semgen import api

spark = api.start_session()  # or your own
config = api.load_config("semgen.yaml", ["pcp.gamma=4"])
api.train(spark, config, "2026-03-31")
print(api.run(spark, config, "2026-03-31").row_counts)
```"""
# A custom model needs no base class, so no source declares this protocol.
_CUSTOM_MODEL = """\
`model.architecture` names a `torch.nn.Module` class with these members.

| Member | Contract |
| --- | --- |
| `codebook_sizes` | The number of codes at each level |
| `encode(histories)` | Called once for a batch, and returns any context. `histories.codes` is \
[users, longest, depth], oldest first and padded on the right; `histories.lengths` is [users]. A \
length can be 0, and so can `longest` |
| `logits(context, user, codes, level)` | Returns [R, the level's codebook size]. `user` [R] is \
each beam's row of the batch. `codes` [R, depth] is its prefix, then −1. Not every prefix gets a \
call, so read the whole prefix from `codes` |
| `log_probs(context, user, codes, level)` | Optional: the same after the model's usual softmax, \
for the baseline `full_softmax`. The default is a softmax over the level's codes |
| `cells_per_beam` | Optional: how many numbers a beam holds, if that needs smaller batches |"""


def render_api_page() -> str:
    """Return api.md."""
    members = {name: getattr(api, name) for name in sorted(api.__all__)}
    functions = {name: member for name, member in members.items() if inspect.isfunction(member)}
    results = _collect_result_types([*functions.values(), Bundle.recommend])
    blocks = [
        "# Python API",
        _EXAMPLE,
        "## semgen.api",
        inspect.getdoc(api) or "",
        "Each call works on a clone of the session, in which semgen fixes the settings that "
        "results depend on, so concurrent calls can share a session.",
        "`api.Config` has the [settings](settings.md) as immutable attributes.",
        *(_render_callable(f"api.{name}", member, results) for name, member in functions.items()),
        "## semgen.errors",
        _render_errors(),
        "## semgen.core.bundle",
        _render_callable("Bundle", Bundle, results),
        _render_callable("Bundle.recommend", Bundle.recommend, results),
        "## Results",
        *map(_render_result, sorted(results, key=lambda result: result.__name__)),
        "## Other names",
        "`semgen.loaders.amazon.load_amazon` and `semgen.loaders.letter.load_letter` are the "
        "functions of those names in `semgen.api`.",
        *(_render_callable(name, pkgutil.resolve_name(name), results) for name in _OTHER_NAMES),
        "## Custom models",
        _CUSTOM_MODEL,
    ]
    return "\n\n".join(blocks)


def _collect_result_types(functions: list[Any]) -> set[type]:
    """Return semgen's classes in the return types of `functions`, and in those classes' fields."""
    found: set[type] = set()
    pending = [get_type_hints(function).get("return") for function in functions]
    while pending:
        annotation = pending.pop()
        pending += get_args(annotation)
        if not isinstance(annotation, type) or annotation in found:
            continue
        if dataclasses.is_dataclass(annotation) or is_protocol(annotation):
            found.add(annotation)
            pending += get_type_hints(annotation).values()
    return found


def _render_callable(name: str, member: Any, results: set[type]) -> str:
    """Render the function or class `member` as `name`, with links to the `results` it returns."""
    is_class = inspect.isclass(member)
    [node] = ast.parse(_get_source(member.__init__ if is_class else member)).body
    assert isinstance(node, ast.FunctionDef)
    node.args.args = [argument for argument in node.args.args if argument.arg != "self"]
    # In an argument list, a comma that is outside brackets separates two parameters.
    parameters = re.split(r", (?=[*/]|\w+:)", _format_parameters(node.args))
    returns = "" if is_class or node.returns is None else f" -> {ast.unparse(node.returns)}"
    signature = f"{member.__name__}({', '.join(parameters)}){returns}"
    if len(signature) > _LINE_LENGTH:
        lines = "".join(f"    {parameter},\n" for parameter in parameters)
        signature = f"{member.__name__}(\n{lines}){returns}"
    blocks = [f"### {name}", f"```text\n{signature}\n```", inspect.getdoc(member) or ""]
    result_names = {result.__name__ for result in results}
    if returned := [word for word in re.findall(r"\w+", returns) if word in result_names]:
        blocks.append(f"See {' and '.join(f'[`{word}`](#{word.lower()})' for word in returned)}.")
    return "\n\n".join(blocks)


def _format_parameters(arguments: ast.arguments) -> str:
    return re.sub(r"(?<=[\w\]])=", " = ", ast.unparse(arguments))


def _render_result(result: type) -> str:
    lines = "\n".join(_iterate_attribute_lines(result))
    return f"### {result.__name__}\n\n```text\n{lines}\n```"


def _iterate_attribute_lines(result: type) -> Iterator[str]:
    """Yield each field and property of `result`, with its type and its comment or docstring."""
    source = _get_source(result)
    [definition], source_lines = ast.parse(source).body, source.splitlines()
    assert isinstance(definition, ast.ClassDef)
    for node in definition.body:
        match node:
            case ast.AnnAssign(target=ast.Name(id=name), annotation=annotation):
                comment = source_lines[node.end_lineno - 1].partition("  # ")[2]
                if previous := re.fullmatch(r"\s*# (.*)", source_lines[node.lineno - 2]):
                    comment = comment or previous[1]
            case ast.FunctionDef(name=name, decorator_list=[ast.Name(id="property")]):
                annotation, comment = node.returns, ast.get_docstring(node) or ""
            case _:
                continue
        if result is RunRecord:
            comment = comment or RUNS.column_comments.get(name, "")
        line = f"{name}: {ast.unparse(annotation)}"
        yield f"{line}  # {comment.partition('\n')[0]}" if comment else line


def _render_errors() -> str:
    lines = ["| Class | Base class | `exit_code` | Meaning |", "| --- | --- | --- | --- |"]
    for error in vars(errors).values():
        if inspect.isclass(error) and issubclass(error, errors.SemgenError):
            base = error.__bases__[0].__name__
            lines.append(f"| `{error.__name__}` | `{base}` | {error.exit_code} | {error.__doc__} |")
    return "\n".join([errors.__doc__ or "", "", *lines])


def _get_source(member: Any) -> str:
    return textwrap.dedent(inspect.getsource(member))
