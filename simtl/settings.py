"""Typed settings. One declaration gives a setting's default, its check and its documentation."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import Field, InitVar, dataclass, field, fields
from functools import cache
from itertools import takewhile
from typing import Any, Self, TypeVar, cast

from simtl.errors import SimtlError

Value = TypeVar("Value")


class InvalidSetting(SimtlError, ValueError):
    """Its message starts with the setting's name."""


def setting(
    default: Value,
    description: str,
    least: float | None = None,
    most: float | None = None,
    choices: Sequence[object] = (),
) -> Value:
    """A field of a `Checked` dataclass. Limits are inclusive, and hold for each item of a list."""
    facts = {"description": description, "limits": (least, most), "choices": tuple(choices)}
    if isinstance(default, list):
        return cast(Value, field(default_factory=default.copy, metadata=facts))
    return field(default=default, metadata=facts)


@dataclass
class Checked:
    """Settings that are checked as they are made, and know which of them were given.

    Rules between settings extend `check`.
    """

    __pydantic_config__ = {"extra": "forbid", "coerce_numbers_to_str": True}  # noqa: RUF012

    # An InitVar, because `replace` passes those on and `asdict` and `==` leave them out.
    _given: InitVar[Any] = field(default=frozenset(), kw_only=True)

    def __new__(cls, *values: Any, **named: Any) -> Self:
        self = super().__new__(cls)
        # `replace` passes its changes, then `_given`, then every other field.
        names = {*takewhile(lambda name: name != "_given", named), *named.get("_given", ())}
        vars(self)["_given"] = frozenset(names | {f.name for f in fields(cls)[: len(values)]})
        return self

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self):  # not the constructor's own assignment
            vars(self)["_given"] |= {name}
        super().__setattr__(name, value)

    def __post_init__(self, _given: object) -> None:
        self.check()

    def check(self) -> None:
        for name, value, declared in self.walk():
            (least, most), choices = declared.metadata["limits"], declared.metadata["choices"]
            for item in value if isinstance(value, list) else [value]:
                if choices and item not in choices:
                    listed = ", ".join(map(str, choices))
                    raise InvalidSetting(f"{name}={item} is unknown: choose among {listed}")
                if least is not None and item is not None and not least <= item <= most:
                    raise InvalidSetting(f"{name}={item} is out of range: give {least} to {most}")

    def walk(self, prefix: str = "") -> Iterator[tuple[str, Any, Field[Any]]]:
        """Every setting's dotted name, value and declaration."""
        for declared in fields(self):
            name, value = prefix + declared.name, getattr(self, declared.name)
            if isinstance(value, Checked):
                yield from value.walk(f"{name}.")
            elif declared.metadata:
                yield name, value, declared

    def flat(self) -> dict[str, Any]:
        """Every value, by its dotted name."""
        return {name: value for name, value, _ in self.walk()}

    def given(self) -> set[str]:
        """The dotted names of the settings that were passed or assigned, whatever their value."""
        return {
            prefix + name
            for prefix, section in self._sections()
            for name in vars(section)["_given"]
            if not isinstance(getattr(section, name), Checked)
        }

    def _sections(self, prefix: str = "") -> Iterator[tuple[str, "Checked"]]:
        yield prefix, self
        for name, value in vars(self).items():
            if isinstance(value, Checked):
                yield from value._sections(f"{prefix}{name}.")

    @classmethod
    def from_dict(
        cls, values: Mapping[str, Any], prefix: str = "", given: Collection[str] | None = None
    ) -> Self:
        """From nested or dotted keys. Text such as "8" or "true" becomes the declared type.

        `given` are the names that count as given; by default, all of those in `values`.
        """
        from pydantic import ValidationError

        values = flatten(values)
        try:
            settings: Self = _adapter(cast(type, cls)).validate_python(nested(values))
        except ValidationError as error:
            first = error.errors()[0]
            # A union's error also names the type that it tried first.
            parts = (part for part in first["loc"] if isinstance(part, str))
            name = prefix + "".join(f"{part}." for part in parts if part not in ("int", "str"))
            if first["type"] == "value_error":
                raise InvalidSetting(f"{name}{first['ctx']['error']}") from None
            if first["type"] == "unexpected_keyword_argument":
                raise InvalidSetting(f"there is no such setting as '{name[:-1]}'") from None
            raise InvalidSetting(f"{name[:-1]}={first['input']}: {first['msg'].lower()}") from None
        given = values.keys() if given is None else given
        for start, section in settings._sections():
            names = (declared.name for declared in fields(section))
            vars(section)["_given"] = frozenset(name for name in names if start + name in given)
        return settings

    def updated(self, changes: Mapping[str, Any], prefix: str = "") -> Self:
        """A copy with these changes, given as for `from_dict`."""
        changes = flatten(changes)
        return self.from_dict(self.flat() | changes, prefix, self.given() | changes.keys())


@cache
def _adapter(kind: type) -> Any:
    from pydantic import TypeAdapter  # slow to import

    return TypeAdapter(kind)


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """{"train": {"lr": 1}} -> {"train.lr": 1}"""
    flat: dict[str, Any] = {}
    for name, value in values.items():
        nested = isinstance(value, Mapping)
        flat |= flatten(value, f"{prefix}{name}.") if nested else {f"{prefix}{name}": value}
    return flat


def nested(flat: Mapping[str, Any]) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for name, value in flat.items():
        *sections, last = name.split(".")
        branch = tree
        for section in sections:
            if not isinstance(branch := branch.setdefault(section, {}), dict):
                raise InvalidSetting(f"there is no such setting as '{name}'")
        branch[last] = value
    return tree
