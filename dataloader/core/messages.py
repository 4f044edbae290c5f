"""Messages that keep the options they name apart from their prose.

Most errors about a list of images end in advice, such as "pass label='tags'". A program that wants
to act on it needs the option's name, and the command has to say "--label tags" instead. Neither can
search the text, because that also holds the user's paths and labels, which may look like anything.
So a `Message` is a row of parts, each of which is text or an `Option`.

The error itself stays an ordinary one. It has its usual type, its only argument is the plain text,
and the parts are an attribute that holds only built-in values. So they travel from a worker as any
attribute does, and a stored pickle does not name this module.

An f-string keeps only the text. To quote a message or an error in another, make it a part.
"""

from collections.abc import Callable
from typing import Any, NamedTuple


class Option(NamedTuple):
    """A keyword argument, as a message names it."""

    name: str
    value: Any = ...  # The ellipsis leaves the value to the user. None is a value like any other.
    wording: str | None = None  # This takes the place of `name=value` in Python's text.

    def __str__(self) -> str:
        if self.wording is not None:
            return self.wording
        if self.value is ...:
            return f"{self.name}="
        return f"{self.name}={self.value!r}"


class Message:
    """Text and options in a row. Another message or an error brings its own parts along."""

    def __init__(self, *parts: "Part") -> None:
        self.parts: list[str | Option] = []
        for part in parts:
            if isinstance(part, Message):
                self.parts += part.parts
            elif isinstance(part, BaseException):
                self.parts += _parts_of(part)
            elif isinstance(part, Option):
                self.parts.append(part)
            else:
                self.parts.append(str(part))

    @property
    def options(self) -> list[Option]:
        return [part for part in self.parts if isinstance(part, Option)]

    def spelled(self, spell: Callable[[Option], str]) -> str:
        """Return the text, with each option as `spell` writes it."""
        return "".join(spell(part) if isinstance(part, Option) else part for part in self.parts)

    def __str__(self) -> str:
        return self.spelled(str)


Part = str | Option | Message | BaseException


def option_error(*parts: Part) -> ValueError:
    """Return a plain ValueError that knows the options in its message."""
    error = ValueError()
    set_message(error, Message(*parts))
    return error


def set_message(error: BaseException, message: Message) -> None:
    """Give the error this text. If that names options, the first becomes the field `option`."""
    error.args = (str(message),)
    if message.options:
        plain = [tuple(part) if isinstance(part, Option) else part for part in message.parts]
        vars(error).update(option=message.options[0].name, _message_parts=plain)


def _parts_of(error: BaseException) -> list[str | Option]:
    plain = vars(error).get("_message_parts", ())
    parts = [part if isinstance(part, str) else Option(*part) for part in plain]
    # Most errors have no parts, and anyone may have given this one another text since.
    is_current = "".join(map(str, parts)) == str(error)
    return parts if is_current else [str(error)]
