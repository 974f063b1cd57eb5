"""From a question to a query that is sure to run: the grammar is made from the database's own tables."""

import json
import sqlite3
from contextlib import closing, suppress

from transformers import AutoModelForCausalLM, AutoTokenizer

from structout import Lark
from structout.hosts import generate

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LAYOUT = """\
CREATE TABLE cities (name TEXT, country TEXT, population INTEGER);
CREATE TABLE rivers (name TEXT, length INTEGER);
"""
ROWS = """\
INSERT INTO cities VALUES ('Tokyo', 'Japan', 14000000), ('Osaka', 'Japan', 2700000), ('Paris', 'France', 2100000);
INSERT INTO rivers VALUES ('Seine', 777), ('Shinano', 367);
"""
# Each table has rules of its own, so that a query names only that table's columns.
SELECT = """
select_{n}: "SELECT " ("*" | "COUNT(*)" | column_{n} (", " column_{n})*) " FROM " {table} where_{n}? order_{n}? ";"
where_{n}: " WHERE " condition_{n}
condition_{n}: test_{n} ((" AND " | " OR ") test_{n})*
test_{n}: column_{n} (" = " | " != " | " < " | " > ") VALUE | "(" condition_{n} ")"
order_{n}: " ORDER BY " column_{n} " DESC"? (" LIMIT " /[0-9]{{1,4}}/)?
column_{n}: {columns}
"""


def grammar_for(database: sqlite3.Connection) -> Lark:
    tables = [name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
    rules = ["start: " + " | ".join(f"select_{n}" for n in range(len(tables))), "VALUE: /[0-9]{1,12}|'[\\w ]{0,40}'/"]
    for n, table in enumerate(tables):
        columns = [name for (name,) in database.execute("SELECT name FROM pragma_table_info(?)", (table,))]
        rules.append(SELECT.format(n=n, table=literal(table), columns=" | ".join(map(literal, columns))))
    return Lark("\n".join(rules))


def literal(name: str) -> str:
    """An identifier as SQL writes it, inside a string of the grammar."""
    if name.isidentifier():
        with suppress(sqlite3.OperationalError), closing(sqlite3.connect(":memory:")) as probe:
            probe.execute(f"SELECT {name} FROM (SELECT 1 AS {name})")  # A keyword fails, and needs quotes.
            return json.dumps(name, ensure_ascii=False)
    return json.dumps('"' + name.replace('"', '""') + '"', ensure_ascii=False)


database = sqlite3.connect(":memory:")
database.executescript(LAYOUT + ROWS)
model = AutoModelForCausalLM.from_pretrained(MODEL, dtype="float32")
tokenizer = AutoTokenizer.from_pretrained(MODEL)

chat = [
    {"role": "user", "content": f"{LAYOUT}Write SQL for the names of the rivers whose length is over 500."},
    {"role": "assistant", "content": "SELECT name FROM rivers WHERE length > 500;"},
    {"role": "user", "content": "Write SQL for the names of the cities whose population is over 2500000."},
]
query = generate(model, tokenizer, chat, grammar_for(database), max_tokens=60)
print(query)
print(database.execute(query).fetchall())
