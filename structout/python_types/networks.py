"""URLs, e-mail addresses and IP networks as pydantic reads them."""

import re

from structout.pattern.spellings import HEX, IPV4, IPV6, OCTET
from structout.python_types.cores import Core
from structout.python_types.keywords import Schema, matching, whole
from structout.python_types.ranges import any_of, integers
from structout.python_types.regexes import translated

_ALNUM = "[a-zA-Z0-9]"
_NEEDS_A_HOST = ("host_required", "default_host", "default_port", "default_path")


def url_schema(core: Core) -> Schema:
    """Any URI of the format is a URL to pydantic, so only the scheme and the host need a pattern."""
    schema: Schema = {"type": "string", "format": "uri"}
    if not any(core.get(key) for key in _NEEDS_A_HOST):
        return matching(schema, f"^{_scheme(core)}:") if core.get("allowed_schemes") else schema
    # A file URL takes "localhost" or a drive for no host.
    host = "" if core.get("default_host") else "(?<![fF][iI][lL][eE]://)[^/?#]"
    return matching(schema, f"^{_scheme(core)}://{host}")


def multi_host_url_schema(core: Core) -> Schema:
    def text(punctuation: str) -> str:
        return f"([a-zA-Z0-9_.~!$&'()*+;={punctuation}-]|%{HEX}{{2}})*"

    # A name that ends in a number would be read as an IPv4 address, and one with -- as Punycode.
    label = r"(-?\w)*"
    name = rf"(\w{label}\.)*[a-zA-Z_]{label}"
    host = rf"({text(':')}@)?({name}|{IPV4}|\[{IPV6}\])(:{integers(0, 65535)})?"
    rest = rf"(/{text(',:@/')})?(\?{text(',:@/?')})?(#{text(',:@/?')})?"
    return whole(f"(?![fF][iI][lL][eE]:){_scheme(core)}://{host}(,{host})*{rest}", "multi-host-uri")


def _scheme(core: Core) -> str:
    schemes = core.get("allowed_schemes")
    return f"(?ai:{'|'.join(map(re.escape, schemes))})" if schemes else "[a-zA-Z][a-zA-Z0-9+.-]*"


def email_schema() -> Schema:
    return {"type": "string", "format": "email", "pattern": rf"^{_not_reserved()}[^@]*@.*\..*[a-zA-Z]$"}


def name_email_schema() -> Schema:
    """An address alone, or one after a name. These lengths keep each part of the address within its limit."""
    word, label = translated(re.compile(r"[\w'-]")), f"{_ALNUM}(-?{_ALNUM}){{0,30}}"
    address = rf"[\w+-](\.?[\w+-]){{0,31}}@({label}\.){{1,2}}[a-zA-Z]{{2,24}}"
    named = whole(rf'({word}+( {word}+)*|"({word}|[ ,.])+") <{_not_reserved(">")}{address}>', "name-email")
    return {"type": "string", "anyOf": [email_schema(), named | {"maxLength": 2048}]}


def _not_reserved(end: str = "") -> str:
    from email_validator import SPECIAL_USE_DOMAIN_NAMES

    return rf"(?!.*[@.](?ai:{'|'.join(map(re.escape, SPECIAL_USE_DOMAIN_NAMES))}){end}$)"


def ip_schema(kind: str, versions: str) -> Schema:
    """`kind` is "address", "interface" or "network", and `versions` has 4, 6 or both."""
    options = []
    for version in versions:
        address, bits = (IPV4, 32) if version == "4" else (IPV6, 128)
        if kind == "address":
            options.append({"type": "string", "format": f"ipv{version}"})
        elif kind == "interface":
            options.append(whole(f"{address}(/{integers(0, bits)})?", f"ipv{version}interface"))
        else:
            networks = _ipv4_networks() if version == "4" else _ipv6_networks()
            options.append(whole(any_of([f"{address}(/{bits})?", *networks]), f"ipv{version}network"))
    return options[0] if len(options) == 1 else {"type": "string", "anyOf": options}


def _ipv4_networks() -> list[str]:
    """No bit is set after the prefix."""
    networks = []
    for prefix in range(32):
        kept, bits = divmod(prefix, 8)
        last = any_of([str(octet) for octet in range(0, 256, 256 >> bits)])
        networks.append(rf"({OCTET}\.){{{kept}}}{last}(\.0){{{3 - kept}}}/{prefix}")
    return networks


def _ipv6_networks() -> list[str]:
    """No bit is set after the prefix, and no :: stands within it."""
    networks = [f"::/{integers(0, 128)}"]
    for groups in range(1, 9):
        zeros = f"((:0{{1,4}}){{0,{7 - groups}}}::|(:0{{1,4}}){{{8 - groups}}})" if groups < 8 else ""
        lasts = [f"{HEX}{{1,4}}{zeros}/{integers(16 * groups, 128)}"]
        for unset in range(1, 17):
            nibbles, bits = divmod(unset, 4)
            last = "".join(dict.fromkeys("".join(f"{value:x}{value:X}" for value in range(0, 16, 1 << bits))))
            group = f"{HEX}{{0,{3 - nibbles}}}[{last}]0{{{nibbles}}}|" if nibbles < 4 else ""
            lasts.append(f"({group}0{{1,4}}){zeros}/{16 * groups - unset}")
        networks.append(f"({HEX}{{1,4}}:){{{groups - 1}}}{any_of(lasts)}")
    return networks
