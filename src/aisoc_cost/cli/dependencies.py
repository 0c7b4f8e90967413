"""Options that several commands share, declared once, in the manner of FastAPI's dependencies.

A command with a parameter `Annotated[T, Depends(read)]` takes the options that `read` does, and gets its result.
"""

from collections.abc import Callable
from functools import cache, wraps
from inspect import Parameter, Signature, signature
from typing import Any, NamedTuple, get_args

Function = Callable[..., Any]


class Depends(NamedTuple):
    read: Function


def with_dependencies(command: Function) -> Function:
    """The command as Typer must see it. Each dependency is read once, and options of the same name are one."""

    @wraps(command)
    def run(**given: Any) -> None:
        @cache
        def call(function: Function) -> Any:
            return function(
                **{one.name: call(read) if read else given[one.name] for one, read in _parameters(function)}
            )

        call(command)

    # Every command has `--data-dir`, so its help lists that last.
    options = sorted(_options(command).values(), key=lambda option: option.name == "data_dir")
    run.__signature__ = Signature(options)  # type: ignore[attr-defined]
    run.__annotations__ = {option.name: option.annotation for option in options}
    return run


def _options(function: Function) -> dict[str, Parameter]:
    found: dict[str, Parameter] = {}
    for one, read in _parameters(function):
        found |= _options(read) if read else {one.name: one.replace(kind=one.KEYWORD_ONLY)}
    return found


def _parameters(function: Function) -> list[tuple[Parameter, Function | None]]:
    """Each with the function that it depends on, if it is no option itself."""
    return [
        (one, next((mark.read for mark in get_args(one.annotation) if isinstance(mark, Depends)), None))
        for one in signature(function).parameters.values()
    ]
