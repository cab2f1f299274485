"""Lets several commands take one group of arguments."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

Command = Callable[..., Any]


def shared(name: str, make: Callable[..., Any]) -> Callable[[Command], Command]:
    """A decorator that replaces a command's parameter `name` by those of `make`, and passes it what `make` returns."""
    group = inspect.signature(make).parameters

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(**arguments: Any) -> Any:
            made = make(**{key: arguments.pop(key) for key in group})
            return command(**{name: made}, **arguments)

        own = [parameter for parameter in inspect.signature(command).parameters.values() if parameter.name != name]
        parameters = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in (*own, *group.values())]
        run.__dict__["__signature__"] = inspect.Signature(parameters)
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate
