"""The JSON Schemas of a spec as expressions."""

from structout.errors import GrammarError
from structout.meter import spend
from structout.schema.compile import normalize
from structout.schema.form import Unenforced
from structout.specs import JsonSchema
from structout.specs.wrappers import is_mistaken_for_a_schema
from structout.syntax.expr import Json

_NO_KEYWORD = 'no key of the schema is a keyword that constrains, so it allows any value; fields go under "properties"'


class SchemaReader:
    """Gathers what there is to tell about one or many schemas."""

    def __init__(self) -> None:
        self.unenforced: list[Unenforced] = []
        self.warnings: list[str] = []

    def read(self, spec: JsonSchema, *, owner: str = "", at: str = "") -> Json:
        """In all that is reported, `owner` goes before the reason and `at` before the pointer."""
        prefix = owner and f"{owner}: "
        spend(60)
        schema = spec.schema
        try:
            form = normalize(
                schema,
                ordered=spec.key_order == "schema",
                strict=spec.strict,
                closed=spec.closed,
                registry=spec.registry,
            )
        except GrammarError as error:
            raise GrammarError(prefix + error.reason, at + (error.pointer or "")) from None
        self.unenforced += [Unenforced(word, at + pointer, prefix + why) for word, pointer, why in form.unenforced]
        warnings = [*form.warnings, _NO_KEYWORD] if is_mistaken_for_a_schema(schema) else form.warnings
        self.warnings += [prefix + (at and f"in {at}: ") + warning for warning in warnings]
        return Json(form.root, spec.max_whitespace)
