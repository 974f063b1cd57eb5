"""Pydantic judges the grammars of its types: each answer validates, or the grammar said why it might not."""

import base64
import collections
import dataclasses
import enum
import ipaddress
import json
import re
import typing
import warnings
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from random import Random
from typing import Annotated, Any, Literal, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import pydantic
import pytest
from pydantic import AfterValidator, AliasChoices, AliasPath, BaseModel, ConfigDict, Field, TypeAdapter
from pydantic.color import Color
from typing_extensions import TypeAliasType, TypedDict

import structout
from tests.support.models import allowed

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning", "ignore::FutureWarning")


def validates(adapter, text):
    try:
        adapter.validate_json(text)
    except (pydantic.ValidationError, TypeError):  # It raises the latter for a value that a constraint does not fit.
        return False
    return True


def walk(grammar, rng):
    """A finished text of random bytes. Each walk has its own liking for stopping, for punctuation and for ASCII."""
    pieces, (stop,) = grammar.tokenizer.pieces, grammar.tokenizer.stop_tokens
    matcher, text = grammar.matcher(), b""
    closing, punctuation, ascii_only = rng.choice([0.03, 0.3]), rng.choice([0, 0.4]), rng.random() < 0.7
    while True:
        tokens = allowed(matcher.bitmask())
        if stop in tokens and (len(tokens) == 1 or rng.random() < closing):
            return text.decode()
        tokens = [token for token in tokens if token != stop]
        liked = [token for token in tokens if pieces[token].strip() and (pieces[token].isascii() or not ascii_only)]
        if rng.random() < closing + len(text) / 1000:
            closers = [token for token in tokens if pieces[token] in b'"]}']
            liked = closers or [token for token in tokens if pieces[token] in b" @:"] + liked[:3]
        elif rng.random() < punctuation:
            liked = [token for token in liked if not pieces[token].isalnum()] or liked
        token = rng.choice(liked or tokens)
        assert matcher.accept(token)
        text += pieces[token]


def answers(grammar, count=15):
    rng = Random(0)
    return [walk(grammar, rng) for _ in range(count)]


def exported_types():
    """All that `pydantic.types` and `pydantic.networks` export and that pydantic can validate JSON for."""
    markers = {"Strict", "AllowInfNan", "Tag", "Discriminator", "FailFast", "GetPydanticSchema", "OnErrorOmit"}
    markers |= {"StringConstraints", "UrlConstraints", "EncodedBytes", "EncodedStr", "EncoderProtocol", "Base64Encoder"}
    names = sorted({*pydantic.types.__all__, *pydantic.networks.__all__} - markers)
    with warnings.catch_warnings(action="ignore"):
        types = {name: getattr(pydantic, name) for name in names if name[0].isupper()}
    return types | {"Secret": pydantic.Secret[int], "Color": Color}


def quietly_compiled(pattern):
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # `[[` may one day open a nested set
        return re.compile(pattern)


def same(value):
    return value


def after(kind, **constraints):
    """With constraints that pydantic checks in Python, since they follow a validator."""
    return Annotated[kind, AfterValidator(same), Field(**constraints)]


def having(kind, **constraints):
    return Annotated[kind, Field(**constraints)]


def configured(kind, **config):
    return TypeAdapter(kind, config=ConfigDict(**config))


class Size(enum.IntEnum):
    SMALL = 1
    LARGE = 30


class Point(NamedTuple):
    x: pydantic.PositiveInt
    y: int = 0


class Aliased(BaseModel):
    first: int = Field(validation_alias=AliasPath("names", 0))
    last: bool = Field(validation_alias=AliasPath("names", -1))
    city: Literal["a"] = Field(validation_alias=AliasChoices(AliasPath("home", "city"), AliasPath("work", "city")))
    code: int = Field(0, validation_alias=AliasPath("home", "code"))
    age: int = Field(validation_alias=AliasChoices("years", "age"), serialization_alias="a")


class ByName(BaseModel, validate_by_alias=False, validate_by_name=True, extra="forbid"):
    age: int = Field(alias="years")


class Tidy(BaseModel, str_strip_whitespace=True, str_min_length=2, str_max_length=9, regex_engine="python-re"):
    name: str
    code: str = Field(pattern=r"^(?!0)\d+ ?$")
    mail: pydantic.EmailStr


class Extras(BaseModel, extra="allow"):
    __pydantic_extra__: dict[Annotated[str, Field(pattern="^x-")], bool]
    id: int


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    coat: Literal["black"] = "black"


class Tabby(BaseModel):
    kind: Literal["cat"] = "cat"
    coat: Literal["tabby"] = "tabby"


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"


@pydantic.with_config(ConfigDict(extra="forbid"))
@dataclasses.dataclass
class Derived:
    given: int
    derived: int = dataclasses.field(init=False, default=0)


class Row(TypedDict, total=False):
    first: Annotated[int, Field(validation_alias=AliasPath("cells", 1))]


Score = TypeAliasType("Score", int | float)
NOON = datetime(2030, 1, 1, 12)
EAST = timezone(timedelta(hours=5, minutes=30))
IP_TYPES = [getattr(ipaddress, f"IPv{n}{kind}") for n in "46" for kind in ("Address", "Interface", "Network")]
ENFORCED = [
    *IP_TYPES,
    *(date, time, datetime, timedelta, UUID, Path, Decimal, Fraction, complex, bytes, re.Pattern, ZoneInfo),
    *(Point, Aliased, ByName, Tidy, Extras, Derived, Row, typing.Hashable, set[Any], frozenset[int]),
    *(collections.deque[int], collections.Counter[str], collections.defaultdict[str, int], typing.Sequence[int]),
    having(having(Cat | Tabby, discriminator="coat") | Dog, discriminator="kind"),
    having(int | float, gt=0, le=1),
    having(int | float | None, multiple_of=2),
    having(int | str, ge=5),
    having(str | list[int] | dict[str, int], min_length=2, max_length=3),
    having(Any, max_length=1),
    tuple[having(Score, lt=0), Score],
    having(Size, gt=1),
    having(Literal["a", "bb"], min_length=2),
    having(Literal["a", "bb"], pattern="a"),
    having(int, ge=Decimal("2"), le=9),
    having(Fraction, ge=0.125, le=Decimal("0.2")),
    having(Decimal | int, ge=0, le=Decimal("0.3")),
    having(float, multiple_of=0.01, ge=0, le=1000),
    having(bytes, min_length=2, max_length=4),
    having(pydantic.SecretStr, min_length=8, max_length=9),
    having(pydantic.EmailStr, max_length=12, pattern="^a"),
    having(pydantic.ByteSize, le=1024),
    *(having(pydantic.Base64Bytes, min_length=n, max_length=n + 1) for n in (3, 4, 5)),
    having(pydantic.Base64Str, max_length=4),
    Annotated[pydantic.AnyUrl, pydantic.UrlConstraints(host_required=True, max_length=30)],
    pydantic.constr(strip_whitespace=True, min_length=1, max_length=2),
    pydantic.conbytes(max_length=2),
    pydantic.conint(gt=3, lt=30, multiple_of=7),
    pydantic.confloat(gt=0, lt=1e-3),
    pydantic.condecimal(max_digits=4, decimal_places=1, multiple_of=Decimal("0.5")),
    pydantic.condate(gt=date(2024, 2, 28), lt=date(2024, 3, 2)),
    pydantic.conlist(bool, min_length=1, max_length=2),
    pydantic.conset(Size, min_length=2),
    pydantic.confrozenset(int, min_length=2),
    having(datetime, gt=NOON, lt=NOON + timedelta(days=40)),
    having(datetime, ge=NOON.replace(tzinfo=EAST), le=NOON.replace(day=5, tzinfo=UTC)),
    having(pydantic.NaiveDatetime, ge=NOON.replace(tzinfo=EAST), le=NOON.replace(hour=13)),
    having(date | datetime, ge=NOON),
    having(time, ge=time(9), lt=time(17, 30)),
    having(time, ge=time(2, tzinfo=EAST), le=time(3, tzinfo=UTC)),
    having(timedelta, gt=timedelta(), le=timedelta(hours=36)),
    having(timedelta, gt=timedelta(days=-400), lt=timedelta(seconds=-0.25)),
    *(dict[key, bool] for key in (having(int, gt=-12, le=250), having(float, gt=-2.5, lt=3), int | None, Size, date)),
    dict[Literal[1, "a"], bool],
    dict[having(str, pattern=r"^\d$", max_length=1), bool],
    configured(having(bytes, max_length=4), val_json_bytes="base64"),
    configured(having(bytes, min_length=2), val_json_bytes="hex"),
    configured(having(timedelta, ge=timedelta(seconds=1)), ser_json_timedelta="float"),
    configured(tuple[ipaddress.IPv4Network, Path, collections.deque[int], timedelta, Decimal], strict=True),
]
CHECKED_IN_PYTHON = {"DirectoryPath", "FilePath", "NewPath", "SocketPath", "ImportString", "Json", "PaymentCardNumber"}
MOVING = {"FutureDate", "FutureDatetime"}


def adapter_of(annotation):
    return annotation if isinstance(annotation, TypeAdapter) else TypeAdapter(annotation)


@pytest.mark.parametrize(("name", "annotation"), exported_types().items(), ids=exported_types())
def test_every_type_that_pydantic_exports(name, annotation):
    grammar = structout.compile(pydantic.create_model("Holder", field=(annotation, ...)))
    assert [left.pointer for left in grammar.unenforced] == ["/properties/field"] * (name in CHECKED_IN_PYTHON | MOVING)
    assert bool(grammar.warnings) == (name in CHECKED_IN_PYTHON)
    if name not in CHECKED_IN_PYTHON | {"FutureDatetime"}:
        adapter = TypeAdapter(annotation)
        assert [text for text in answers(structout.compile(annotation), 12) if not validates(adapter, text)] == []


@pytest.mark.parametrize("annotation", ENFORCED, ids=range(len(ENFORCED)))
def test_every_answer_validates(annotation):
    grammar, adapter = structout.compile(annotation), adapter_of(annotation)
    assert grammar.unenforced == grammar.warnings == ()
    assert [text for text in [*answers(grammar), grammar.sample()] if not validates(adapter, text)] == []


@pytest.mark.parametrize(
    "annotation",
    [
        after(int, gt=3, lt=9, multiple_of=2),
        after(having(int, ge=0, le=50, multiple_of=2), ge=10, le=99, multiple_of=3),
        after(int | None, gt=0),
        after(having(str, pattern="^a"), pattern="b$", max_length=3),
        after(set[int], min_length=1, max_length=2),
        after(dict[str, int], min_length=1),
        after(Decimal, max_digits=3, decimal_places=1),
        after(date, ge=date(2030, 1, 1)),
        after(datetime, ge=NOON),
        after(datetime, le=NOON.replace(tzinfo=EAST)),
        Annotated[str, pydantic.WrapValidator(lambda value, handler: handler(value)), Field(pattern="^[ab]$")],
    ],
)
def test_constraints_hold_after_a_validator(annotation):
    grammar, adapter = structout.compile(annotation), TypeAdapter(annotation)
    assert [left.keyword for left in grammar.unenforced] == ["validator"] and not grammar.warnings
    assert [text for text in answers(grammar) if not validates(adapter, text)] == []


def assert_agree(annotation, values):
    """The grammar takes just those of the values that pydantic takes."""
    grammar, adapter = structout.compile(annotation), adapter_of(annotation)
    texts = [json.dumps(value, ensure_ascii=False) for value in values]
    verdicts = {text: validates(adapter, text) for text in texts}
    assert [text for text in texts if grammar.matches(text) != verdicts[text]] == []
    return set(verdicts.values())


@pytest.mark.parametrize(
    ("annotation", "texts"),
    [
        (pydantic.HttpUrl, "http://a.org HTTPS://u:p@a.org:8/b?c#d http://[::1]/ ftp://a.org http:// http://a:99999"),
        (pydantic.PostgresDsn, "postgresql://u:p@a:5432,b-2.org:1/db?ssl=on postgres://10.0.0.1 postgres:///db x://a"),
        (pydantic.RedisDsn, "redis://:secret@cache:6379/0 redis:// http://a"),
        (pydantic.FileUrl, "file:///etc/hosts http://a"),
        (pydantic.EmailStr, "a.b+c@mail.example.org a@b a@b.test a@b.c1 a@b.LOCAL a@test.org"),
        (pydantic.NameEmail, ["Zoë Lee <z.lee@example.org>", '"Lee, Z" <z@a.org>', "z@a.org", "Z <z@a>", "Z"]),
        (ipaddress.IPv4Network, "10.0.0.0/8 192.168.1.128/25 0.0.0.0/0 1.2.3.4 10.0.0.1/8 10.0.0.0/33 10.1.0.0/15"),
        (ipaddress.IPv6Network, "2001:db8::/32 fe80::/10 ::/0 ::1 2001:db8:0:0::/64 2001:db8::/28 2001:db8::1/64"),
        (pydantic.IPvAnyInterface, "10.0.0.1/8 ::1/64 ::1/129 10.0.0.1/33"),
        (timedelta, ["P1Y2DT3.5S", "-PT1S", "P1W", "PT1.5H", "1:02:03", "2 days, 3:00:00.5", "P", "PT", "P1S", "5"]),
        (pydantic.ByteSize, ["1.5 GiB", "10kb", "12", 12, "1 parsec", "GB"]),
        (pydantic.PastDate, ["1999-12-31", "2999-01-01"]),
        (pydantic.FutureDatetime, ["1999-12-31T00:00:00Z", "2999-01-01T00:00:00+02:00"]),
        (ZoneInfo, "Europe/Paris Etc/GMT+1 Europe/Atlantis"),
        (Color, ["red", "#0f0", "rgb(1, 2, 255)", "rgb(1, 2, 256)", "reddish"]),
        (Fraction, ["1/3", "-2.5", 2, "a/b"]),
        (complex, ["1+2j", "-1.5", "1+2"]),
        (Aliased, [{"names": [1, True], "home": {"city": "a"}, "years": 3}, {"first": 1, "last": True, "years": 3}]),
        (ByName, [{"age": 1}, {"years": 1}]),
    ],
)
def test_ordinary_values_are_allowed(annotation, texts):
    assert assert_agree(annotation, texts.split() if isinstance(texts, str) else texts) == {True, False}


@pytest.mark.parametrize(
    ("kind", "origin", "step"),
    [
        (date, date(2024, 2, 29), timedelta(days=1)),
        (pydantic.NaiveDatetime, NOON, timedelta(microseconds=1)),
        (datetime, NOON.replace(tzinfo=EAST), timedelta(microseconds=1)),
        (timedelta, timedelta(), timedelta(microseconds=1)),
    ],
)
@pytest.mark.parametrize("seed", range(3))
def test_bounds_hold_to_the_last_step(kind, origin, step, seed):
    rng = Random(seed)

    def somewhere():
        return origin + step * rng.randint(-99, 99) * 10 ** rng.randint(0, 3 if kind is date else 13)

    low, high = sorted([somewhere(), somewhere()])
    bounds = {rng.choice(["gt", "ge"]): low, rng.choice(["lt", "le"]): high}
    values = [end + step * n for end in (low, high) for n in (-1, 0, 1)] + [somewhere() for _ in range(30)]
    texts = [json.loads(TypeAdapter(type(value)).dump_json(value)) for value in values]
    assert assert_agree(having(kind, **bounds), texts) == {True, False}


def test_base64_text_is_allowed_if_it_decodes_to_utf8():
    rng = Random(0)
    texts = [
        "".join(rng.choices("a\x7f\x80é\u07ff\u0800東\ud7ff\ue000😀\U0010ffff", k=n % 7)).encode() for n in range(90)
    ]
    spoilt = [text[:at] + rng.randbytes(1) + text[at + 1 :] for text in texts for at in [rng.randint(0, len(text))]]
    values = [base64.b64encode(data).decode() for data in [*texts, *spoilt, b"\xc0\x80", b"\xed\xa0\x80"]]
    assert assert_agree(pydantic.Base64Str, [*values, "YQ", "YQ="]) == {True, False}


TEXTS = ["", *"aAbeéÉKKſ東٣3_ \r\x85\ufeff]&-<.", "ab", "a b", "a\nb", "a\rb", "éa", "é a", "AB", "a{", "aa", "x<a>"]


@pytest.mark.parametrize(
    "pattern",
    [
        *(
            r"^\w$",
            r"^\d$",
            r"^\s$",
            r"^[^\W\d]+$",
            r"^\p{Lu}$",
            r"^\pL\z",
            "^a.b$",
            "(?s)^a.b$",
            "(?m)^b$",
            r"\Aa\x62",
        ),
        *("^[a-z&&[^aeiou]]$", "^[a-z--b]$", "^[a-c~~b-e]$", "^[[:alpha:][0-9]]$", "^[]&]$", r"\ba\b", r"\<a\>"),
        *("(?i)^k$", "(?i)^[^é]$", "^(?i:a)b$", "^a(?i)b|e$", "(?x) ^ a [ b ] { 1 , 2 } $ # c", r"(?-u:^\w$)"),
        *map(quietly_compiled, (r"^\w$", r"^\s$", r"\ba", "^a{$", "^a{,1}$", "^[[a]$", r"(?P<n>a)(?#c)b\Z")),
        *(re.compile(text) for text in ("^(?!a).", "(?<=a)b", r"^\N{DIGIT THREE}$", r"^\141$")),
        re.compile("^[a-z]+$", re.I),
        re.compile("^é$", re.I),
        re.compile(r"^(\w|k)$", re.A | re.I),
        re.compile("^a.b$", re.S),
        re.compile("^b", re.M),
        re.compile("^ a [ ] b  # c", re.X),
    ],
    ids=str,
)
def test_a_pattern_means_what_its_engine_says(pattern):
    assert assert_agree(having(str, pattern=pattern), TEXTS) == {True, False}
