"""The base class of all settings, their field types, and the decorator that makes a function take them as keywords."""

import difflib
import inspect
import json
import math
import re
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import wraps
from os import PathLike, fspath
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self, TypeVar, get_args

from cyclopts import Parameter
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    field_validator,
)

from nli_jax.base.paths import expand_home, local_path
from nli_jax.errors import InputError

R = TypeVar("R")

_LARGEST = 1e30
"""Well within float32, in which weights and rates are used."""


def _words(value: Any) -> Any:
    items = [value] if isinstance(value, str) else value
    is_list = isinstance(items, list | tuple) and all(isinstance(item, str) for item in items)
    return " ".join(items).lower().replace(",", " ").split() if is_list else value


def _entries(value: Any) -> Any:
    """Parses texts such as "a=1,b=2" into a dict. A comma that no key follows is part of its value."""
    if not isinstance(value, str | list):
        return value
    entries: dict[str, str] = {}
    for text in [value] if isinstance(value, str) else value:
        for entry in filter(str.strip, re.split(r",(?=[^,]*=|\s*$)", str(text))):
            key, equals, meaning = map(str.strip, entry.rpartition("="))
            if not (equals and meaning):
                raise ValueError("input should be NAME=VALUE, with commas between several")
            if entries.setdefault(key, meaning) != meaning:
                raise ValueError(f"input should give {key} one value")
    return entries


def _json_object(value: Any) -> Any:
    """Parses a JSON object. The error does not repeat the value, which may hold a secret."""
    with suppress(TypeError, ValueError):
        read = json.loads(value) if isinstance(value, str) else value
        if isinstance(read, dict | None):
            return json.loads(json.dumps(read, allow_nan=False))
    raise InputError('`request` must be a JSON object, such as {"seed": 0}')


def _keyed(kind: Any) -> Any:
    """Makes the type of a dict that may be given as text. The command sees a list, so that the flag may repeat."""
    read = PlainValidator(lambda value: TypeAdapter(dict[str, kind] | None).validate_python(_entries(value)))
    return Annotated[list[str], read, Parameter(metavar="A=B", show_default=False)]


NonNegativeInt = Annotated[int, Field(ge=0, lt=2**32)]
PositiveInt = Annotated[int, Field(gt=0)]
NonNegativeFloat = Annotated[float, Field(ge=0, le=_LARGEST, allow_inf_nan=False)]
PositiveFloat = Annotated[float, Field(gt=0, le=_LARGEST, allow_inf_nan=False)]
PositiveOrInfinite = Annotated[float, Field(gt=0)]
FractionBelowOne = Annotated[float, Field(ge=0, lt=1)]
Fraction = Annotated[float, Field(ge=0, le=1)]
NameOrPath = Annotated[str, BeforeValidator(lambda value: fspath(value) if isinstance(value, PathLike) else value)]
WORDS = BeforeValidator(_words)
"""A validator for a tuple of texts, which may also be given as one text with commas."""
TextByKey: Any = _keyed(str)
FractionByKey: Any = _keyed(Fraction)
JsonObject: Any = Annotated[str, PlainValidator(_json_object), Parameter(metavar="JSON", show_default=False)]
PYTHON_ONLY = Parameter(parse=False)


class Settings(BaseModel):
    """A job's settings. Each field declares its type, range, default and help text.

    A value of None stands for the default, and a dotted key such as `search.weight` sets a field of a section.
    """

    model_config = ConfigDict(
        frozen=True, extra="forbid", use_attribute_docstrings=True, coerce_numbers_to_str=True, defer_build=True
    )
    HEADING: ClassVar[str] = ""
    """The heading in `--help` of the flags that this class itself declares."""
    PRESETS: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    """For each value of the field `preset`, the defaults that it changes."""

    def __init__(self, **values: Any) -> None:
        preset = self.PRESETS.get(str(values.get("preset")), {})
        explicit = {key: value for key, value in dotted(values).items() if value is not None or key not in preset}
        try:
            super().__init__(**self._gathered({**preset, **explicit}))
        except ValidationError as error:
            raise InputError(self._fault(error.errors()[0])) from None

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        for name in cls.model_fields.keys() & inspect.get_annotations(cls).keys() if "HEADING" in vars(cls) else ():
            cls.model_fields[name].metadata.append(Parameter(group=cls.HEADING))

    @field_validator("*", mode="before")
    @classmethod
    def _resolve_paths(cls, value: Any, info: ValidationInfo) -> Any:
        """Expands `~` in every setting that may hold a path, and refuses a URL in those that hold nothing else."""
        annotation = cls.model_fields[str(info.field_name)].annotation
        if Path in (annotation, *get_args(annotation)) and isinstance(value, str | PathLike):
            try:
                return local_path(value)
            except InputError as error:
                raise InputError(f"`{info.field_name}`: {error}") from None
        is_plain_text = annotation == str | None  # such as the name of a column
        is_under_root = "root" in cls.model_fields  # `data.sources.locate` resolves these when they are read
        return value if is_plain_text or is_under_root else expand_home(value)

    def given(self) -> dict[str, Any]:
        """Returns the values that were set explicitly, by dotted key."""
        return dotted({name: getattr(self, name) for name in type(self).model_fields if name in self.model_fields_set})

    def changed(self, values: Mapping[str, Any]) -> Self:
        """Returns a copy with these values, by dotted key, in place of its own."""
        return type(self)(**self.given() | dotted(values))

    def part(self, kind: type["Settings"]) -> dict[str, Any]:
        """Returns the explicit values that the class `kind` has fields for."""
        return {name: value for name, value in self.given().items() if name in kind.model_fields}

    def stored(self) -> dict[str, Any]:
        """Returns all values as strict JSON, except for those that cannot change a result."""
        return {
            name: plain(getattr(self, name)) for name, field in type(self).model_fields.items() if not field.exclude
        }

    @classmethod
    def _gathered(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        sections = {name for name, field in cls.model_fields.items() if _is_section(field.default)}
        gathered: dict[str, Any] = {}
        for key, value in values.items():
            section, _, name = key.partition(".")
            if name and section in sections:
                gathered.setdefault(section, {})[name] = value
            elif value is not None or key not in cls.model_fields:
                gathered[key] = value
        return gathered

    @classmethod
    def _fault(cls, error: Any) -> str:
        name, cause = "".join(map(str, error["loc"][:1])), error.get("ctx", {}).get("error")
        if isinstance(cause, InputError):
            is_section = name and _is_section(cls.model_fields[name].default)
            return re.sub(r"`(?=\w+[`=])", f"`{name}." if is_section else "`", str(cause))
        if error["type"] == "extra_forbidden":
            similar = difflib.get_close_matches(name, cls.model_fields, 1)
            return f"there is no setting `{name}`" + "".join(
                f"; did you mean `{suggestion}`?" for suggestion in similar
            )
        if error["type"] == "model_type":
            return f"`{name}` is a section of keys, not a key"
        if error["type"] == "missing":
            return f"`{name}` is required"
        reason = str(cause or error["msg"]).removeprefix("Input").removeprefix("input")
        return f"`{name}`{reason if reason[0] == ' ' else ': ' + reason}, not {error['input']!r:.80}"


def _is_section(value: object) -> bool:
    return isinstance(value, Settings)


SECTIONS = ("data", "model", "lm", "train", "regularise", "search", "in_batch", "attack")
"""The sections of a run's config. Any other dict is a single value."""


def dotted(values: Mapping[str, Any]) -> dict[str, Any]:
    """Flattens the sections of a config into dotted keys.

    >>> dotted({"search": {"weight": 1}, "label_map": {"yes": "entailment"}})
    {'search.weight': 1, 'label_map': {'yes': 'entailment'}}
    """
    flat: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, Settings) or (key in SECTIONS and isinstance(value, Mapping)):
            inner = value.given() if isinstance(value, Settings) else value
            flat |= {f"{key}.{name}": item for name, item in inner.items()}
        else:
            flat[key] = value
    return flat


def plain(value: Any) -> Any:
    """Converts a value to JSON. A function becomes its name and a checksum of its source, and pairs become a count."""
    if isinstance(value, Settings):
        return value.stored()
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        is_short = all(isinstance(item, str | int | PathLike) or callable(item) for item in value)
        return list(map(plain, value)) if is_short else f"<{len(value)} items>"
    if isinstance(value, PathLike) or (isinstance(value, float) and value == math.inf):
        return str(value)
    if isinstance(value, str | int | float | None):
        return value
    name = getattr(value, "__qualname__", type(value).__name__)
    with suppress(OSError, TypeError):  # it is no function, or has no source
        name += f" {zlib.crc32(inspect.getsource(value).encode()):08x}"
    return f"<{name}>"


def job(function: Callable[..., R]) -> Callable[..., R]:
    """Lets a function that takes `settings` take their fields as keywords too, which win over it.

    The function's other arguments are models and data, which may be paths, so `~` is expanded in them.
    """
    signature = inspect.signature(function)
    kind = signature.parameters["settings"].annotation

    @wraps(function)
    def called(*arguments: Any, settings: Settings | None = None, **keywords: Any) -> R:
        named_arguments = {name: expand_home(keywords.pop(name)) for name in signature.parameters if name in keywords}
        settings = kind(**(settings.given() if settings else {}) | keywords)
        return function(*map(expand_home, arguments), **named_arguments, settings=settings)

    fields = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None if field.is_required() else field.default)
        for name, field in kind.model_fields.items()
    ]
    *leading, last = signature.parameters.values()
    called.__signature__ = signature.replace(parameters=[*leading, last.replace(default=None), *fields])  # type: ignore[attr-defined]
    return called
