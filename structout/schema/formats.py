"""The standard's string formats, as terms.

Each is narrower than its RFC: what it lets through is valid, and also parses in Python and JavaScript. All are plain,
so that every backend can print them, and they count only what they must, because each count makes more states.
"""

from collections.abc import Callable
from functools import cache

from structout.limits import Limits
from structout.memos import SHARED
from structout.meter import Meter
from structout.pattern.parse import parse_whole
from structout.pattern.plain import as_plain
from structout.pattern.spellings import DATE, HEX, IPV4, IPV6, MINUTE, OCTET, ipv6
from structout.pattern.terms import Term, concat, either, negate, optional, repeat
from structout.schema.form import String


@cache
def format_shape(name: str) -> String:
    """The strings that surely have one of `FORMATS`."""
    # Under a meter of its own, so that whether a spec is within its limits does not depend on who came first.
    with Meter(Limits(), memos=SHARED):
        source = FORMATS[name][0]
        term = parse_whole(source) if isinstance(source, str) else source()
    return String(term, max_length=_MAX_HOSTNAME if name == "hostname" else None)


@cache
def negated(name: str) -> Term:
    """The strings that surely lack the format, which are fewer than those outside of its shape."""
    with Meter(Limits(), memos=SHARED):
        return negate(parse_whole(f"(?s){FORMATS[name][1]}"))


_ESCAPED = f"%{HEX}{{2}}"

_TIME = rf"{MINUTE}:[0-5]\d(\.\d{{1,9}})?(Z|[+-]{MINUTE})"
_ANY_DATE = rf"({DATE}|0000-\d\d-\d\d)"
_ANY_TIME = rf"{MINUTE}:[0-6]\d([.,]\d+)?([zZ]|[+-]\d\d:?\d\d)?"

# RFC 3339 lets no unit be skipped: "P1Y0M1D", not "P1Y1D".
# The digits are bounded so that the sum fits in a `timedelta`.
_DAYS = r"\d{1,6}"
_HOURS_ON = r"T(\d{1,5}H(\d{1,7}M(\d{1,9}S)?)?|\d{1,7}M(\d{1,9}S)?|\d{1,9}S)"
_DURATION = f"P({_DAYS}((Y({_DAYS}M({_DAYS}D)?)?|M({_DAYS}D)?|D)({_HOURS_ON})?|W)|{_HOURS_ON})"

_MAX_HOSTNAME = 253
_ALNUM = "a-zA-Z0-9"
# Letters that IDNA 2003 and 2008 both take, with how many of them surely fit in a label once it is encoded.
_SCRIPTS = {
    f"{_ALNUM}ß-öø-ÿāăąćčďđēėęěğīįıłńňōőœřśşšţťūůűųźżžșț": 24,
    "0-9ά-ώ": 24,
    "0-9а-џґ": 24,
    "0-9ぁ-ゔァ-ヺー一-龥": 12,
    "0-9가-힣": 12,
}
_LETTERS = "".join(_SCRIPTS)


def _label(length: int, letters: str = _ALNUM) -> str:
    """No label has `--` in its third and fourth places: those are Punycode, which no regex can check."""
    end, inner = f"[{letters}]", f"[{letters}-]"
    return f"{end}({inner}{{0,2}}{end}|{inner}({end}{inner}|-{end}){inner}{{0,{length - 5}}}{end})?"


def _mail_domain(lengths: tuple[int, ...] = (63, 40, 24, 20, 20, 16)) -> str:
    """These lengths keep an address within 254 characters, with no count that runs through the whole of it."""
    return _label(lengths[0]) + (rf"(\.{_mail_domain(lengths[1:])})?" if lengths[1:] else "")


_IDN_LABEL = "|".join([_label(62), *(_label(length, letters) for letters, length in _SCRIPTS.items())])
_IDN_DOMAIN = rf"({_mail_domain()}|({_IDN_LABEL})(\.({_IDN_LABEL})){{0,3}})"

_ATOM = f"[{_ALNUM}!#$%&'*+/=?^_`{{|}}~-]"
_IDN_ATOM = f"[{_LETTERS}_+-]"
# Each of these is at most 64 bytes long, wherever its dots are.
_MAILBOX = rf"{_ATOM}({_ATOM}{{0,63}}|(\.?{_ATOM}){{0,31}}|(\.?{_ATOM}){{23}}{_ATOM}{{0,17}})"
_IDN_MAILBOX = rf"{_IDN_ATOM}(\.?{_IDN_ATOM}){{0,15}}"

_URI_PLAIN = rf"{_ALNUM}_~!$&'()*+,;=\-"
_UCS = r"\xa0-\ud7ff\uf900-\ufdcf\ufdf0-\uffef\u{e1000}-\u{efffd}" + "".join(
    rf"\u{{{plane:x}0000}}-\u{{{plane:x}fffd}}" for plane in range(1, 14)
)
_SCHEME = f"[a-zA-Z][{_ALNUM}+.-]*"
_WEB_SCHEME = "(?i:https?|wss?|ftp)"
_PORT = r"(:(\d{0,4}|[1-5]\d{4}|6([0-4]\d{3}|5([0-4]\d\d|5([0-2]\d|3[0-5])))))?"


def _uri(*, international: bool, relative: bool) -> Term:
    """RFC 3986 or 3987. JavaScript's `URL` asks more of the host when it knows the scheme."""
    letters, extra = (_LETTERS, _UCS) if international else ("", "")

    def text(punctuation: str, more: str = extra) -> str:
        return f"([{_URI_PLAIN}.{more}{punctuation}]|{_ESCAPED})"

    def parse(pattern: str) -> Term:
        return parse_whole(f"(?a){pattern}")

    # A name that ends in a number would be read as an IPv4 address.
    label = as_plain(parse(f"(?!(?i:xn--))[{_URI_PLAIN}{letters}]+"))
    last_label = as_plain(parse(rf"(?!(?i:xn--|0x)|\d+$)[{_URI_PLAIN}{letters}]+"))
    dot, bracketed = parse(r"\."), rf"\[{ipv6()}\]"
    web_host = either(concat(repeat(concat(label, dot)), last_label, optional(dot)), parse(f"{IPV4}|{bracketed}"))
    user, path = f"({text(':', '')}*@)?", f"(/{text(':@/')}*)?"
    on_the_web = concat(parse(f"//{user}"), web_host, parse(_PORT + path))
    rooted = f"/({text(':@')}{text(':@/')}*)?"
    hosted = f"//({user}({text('', letters)}+|{bracketed}){_PORT})?{path}"
    starts = [
        concat(parse(f"{_WEB_SCHEME}:"), on_the_web),
        concat(parse("(?i:file)://"), optional(either(web_host, parse("[a-zA-Z]:"))), parse(path)),
        concat(
            as_plain(parse(f"(?!({_WEB_SCHEME}|(?i:file))$){_SCHEME}")),
            parse(f":({hosted}|{rooted}|({text(':@')}{text(':@/')}*)?)"),
        ),
        parse(f"(?i:file):({rooted}|{text(':@')}{text(':@/')}*)"),
    ]
    if relative:
        starts += (on_the_web, parse(f"{rooted}|({text('@')}+{path})?"))
    return concat(either(*starts), parse(rf"(\?{text(':@/?')}*)?(#{text(':@/?')}*)?"))


_ANY_URI = rf"[{_URI_PLAIN}.:@/?#%\[\]]*"
_ANY_IRI = rf"[{_URI_PLAIN}.:@/?#%\[\]\x80-\u{{10ffff}}]*"

_VARIABLE = rf"(\w|{_ESCAPED})(\.?(\w|{_ESCAPED}))*(\*|:[1-9]\d{{0,3}})?"
_URI_TEMPLATE = rf"([{_URI_PLAIN}.:@/?#\[\]{_UCS}]|{_ESCAPED}|\{{[+#./;?&]?{_VARIABLE}(,{_VARIABLE})*\}})*"
_POINTER = "(/([^~]|~[01])*)?"


def _regex(depth: int = 3) -> str:
    """Regexes that Python, JavaScript and Rust all take. Ranges and counts come only in forms that are in order."""
    escape = r"\\[dDwWsSnrt^$.|?*+()\[\]{}\\/-]"
    member = rf"[^\\\[\]^&|~\0-\x1f-]|{escape}|a-[a-z]|[b-y]-z|A-[A-Z]|[B-Y]-Z|0-\d|[1-8]-9"
    char_class = rf"\[\^?-?([&|~]?({member})\^?)+[&|~]?-?\]"
    ordered = "|".join(f"{digit},[{digit}-9]" for digit in range(10))
    count = rf"[*+?]|\{{((0|[1-9]\d{{0,2}}),?|{ordered}|\d,[1-9]\d\d?|[1-9]\d,[1-9]\d\d)\}}"
    group = rf"|\((\?:)?{_regex(depth - 1)}\)" if depth else ""
    return rf"(([^\\^$|?*+()\[\]{{}}\0-\x1f]|{escape}|{char_class}{group})(({count})\??)?|[|^$]|\\b)*"


# For each format: a pattern for less than any validator takes, and one for more.
FORMATS: dict[str, tuple[str | Callable[[], Term], str]] = {
    "date": (DATE, _ANY_DATE),
    "time": (_TIME, _ANY_TIME),
    "date-time": (f"{DATE}T{_TIME}", f"{_ANY_DATE}[Tt ]{_ANY_TIME}"),
    "duration": (_DURATION, r"(?ai)[+-]?P[\d.,+YMWDTHS-]+"),
    "email": (f"{_MAILBOX}@{_mail_domain()}", ".*@.*"),
    "idn-email": (f"({_MAILBOX}|{_IDN_MAILBOX})@{_IDN_DOMAIN}", ".*@.*"),
    "hostname": (rf"{_label(63)}(\.{_label(63)})*", r"[\w.-]+"),
    "idn-hostname": (_IDN_DOMAIN, r"[\w.\x80-\u{10ffff}-]+"),
    "ipv4": (IPV4, rf"0*{OCTET}(\.0*{OCTET}){{3}}"),
    "ipv6": (IPV6, rf"({HEX}{{0,4}}:){{2,}}({HEX}|\.)*(%.*)?"),
    "uri": (lambda: _uri(international=False, relative=False), f"{_SCHEME}:{_ANY_URI}"),
    "uri-reference": (lambda: _uri(international=False, relative=True), _ANY_URI),
    "iri": (lambda: _uri(international=True, relative=False), f"{_SCHEME}:{_ANY_IRI}"),
    "iri-reference": (lambda: _uri(international=True, relative=True), _ANY_IRI),
    "uuid": (f"{HEX}{{8}}(-{HEX}{{4}}){{3}}-{HEX}{{12}}", f"{HEX}{{8}}(-{HEX}{{4}}){{3}}-{HEX}{{12}}"),
    "uri-template": (_URI_TEMPLATE, r"([^{}]|\{[^{}]*\})*"),
    "json-pointer": (_POINTER, _POINTER),
    "relative-json-pointer": (rf"(0|[1-9]\d{{0,8}})(#|{_POINTER})", rf"\d+([+-]\d+)?(#|{_POINTER})"),
    "regex": (_regex(), "([^*+?)].*)?"),
}
