"""How right the answers of `hosts.generate_batch` are, on labelled extraction items.

python -m benchmarks.accuracy FOLDER --model M --items 40 --answers DIR structout xgrammar

FOLDER has extraction.jsonl, a line of which has a `set`, a `prompt`, a `schema`, and in `gold` the right values of each
field. Each run is saved as DIR/NAME.jsonl, and is made only if that file is missing.
The first is compared with the rest.

structout   the defaults
quotes      the same, with each free string a `Quote` of the prompt
xgrammar    xgrammar's logits processor
other names the defaults too. For another version, put it first on PYTHONPATH and run this file with `python -P`
"""

import argparse
import json
import re
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pydantic
from rich.console import Console
from rich.table import Table
from transformers import AutoModelForCausalLM, AutoTokenizer

from structout import hosts

RESAMPLES = 2000
RUN_ON = re.compile(r"\d{15}")
PEER_MAX_TOKENS = 512


def read_items(folder: Path, count: int | None) -> list[dict[str, Any]]:
    sets = defaultdict(list)
    for line in (folder / "extraction.jsonl").read_text("utf-8").splitlines():
        item = json.loads(line)
        sets[item["set"]].append(item)
    return [item for items in sets.values() for item in items[:count]]


@cache
def load(name: str, dtype: str) -> tuple[Any, Any]:
    return AutoModelForCausalLM.from_pretrained(name, dtype=dtype), AutoTokenizer.from_pretrained(name)


def ours(model: Any, tokenizer: Any, items: list[dict[str, Any]], quotes: bool) -> list[dict[str, Any]]:
    """An answer that is an error under the defaults has no fields."""
    prompts, schemas = [item["prompt"] for item in items], [item["schema"] for item in items]
    options: dict[str, Any] = {"details": True} if hasattr(hosts, "Answer") else {}
    if quotes:
        schemas, options["source"] = with_quotes(schemas), prompts
    found = []
    for result in hosts.generate_batch(model, tokenizer, prompts, schemas, **options):
        if error := result if isinstance(result, Exception) else getattr(result, "cut", None):
            found.append({"value": {}, "error": str(error)})
        else:
            found.append({"value": result.value, "confidence": result.confidence} if options else {"value": result})
    return found


def with_quotes(schema: Any) -> Any:
    if isinstance(schema, list):
        return list(map(with_quotes, schema))
    if not isinstance(schema, dict):
        return schema
    if schema.get("type") == "string" and not schema.keys() & {"enum", "const", "format", "pattern"}:
        return schema | pydantic.TypeAdapter(hosts.Quote).json_schema()
    return {key: with_quotes(value) for key, value in schema.items()}


def peer(model: Any, tokenizer: Any, items: list[dict[str, Any]]) -> list[dict[str, Any]]:
    import xgrammar
    from xgrammar.contrib.hf import LogitsProcessor

    compiler = xgrammar.GrammarCompiler(
        xgrammar.TokenizerInfo.from_huggingface(tokenizer, vocab_size=model.config.vocab_size)
    )
    tokenizer.padding_side, found = "left", []
    for start in range(0, len(items), 8):
        batch = items[start : start + 8]
        chats = [[{"role": "user", "content": item["prompt"]}] for item in batch]
        inputs = tokenizer.apply_chat_template(
            chats, add_generation_prompt=True, padding=True, return_dict=True, return_tensors="pt"
        )
        processor = LogitsProcessor([compiler.compile_json_schema(json.dumps(item["schema"])) for item in batch])
        output = model.generate(**inputs, logits_processor=[processor], max_new_tokens=PEER_MAX_TOKENS, do_sample=False)
        for text in tokenizer.batch_decode(output[:, inputs["input_ids"].shape[1] :], skip_special_tokens=True):
            try:
                found.append({"value": json.loads(text)})
            except ValueError:
                found.append({"value": {}, "error": f"not JSON: {text}"})
    return found


def comparable(value: Any) -> Any:
    """Case, blanks, punctuation and a leading "the" do not count."""
    if isinstance(value, str):
        return re.sub(r"[\W_]", "", re.sub(r"^\s*the\s+", "", value.casefold()))
    if isinstance(value, dict):
        return {key: comparable(member) for key, member in value.items()}
    return list(map(comparable, value)) if isinstance(value, list) else value


def judged(item: dict[str, Any], value: dict[str, Any]) -> dict[str, bool]:
    """Whether each field that is given is right."""
    given = {name: comparable(member) for name, member in value.items() if member is not None}
    return {name: member in comparable(item["gold"].get(name, [])) for name, member in given.items()}


def counts(item: dict[str, Any], value: dict[str, Any]) -> tuple[int, int, int]:
    """The fields that are right, given and stated. One is stated if it is right, or may not be left out."""
    verdicts = judged(item, value)
    stated = sum(verdicts.get(name, False) or None not in gold for name, gold in item["gold"].items())
    return sum(verdicts.values()), len(verdicts), stated


def f1(totals: np.ndarray) -> Any:
    return 200 * totals[..., 0] / np.maximum(totals[..., 1] + totals[..., 2], 1)


def auroc(items: list[dict[str, Any]], answers: list[dict[str, Any]]) -> float | None:
    """The chance that a right field has a higher confidence than a wrong or invented one."""
    scores: dict[bool, list[float]] = {True: [], False: []}
    for item, answer in zip(items, answers, strict=True):
        for name, is_right in judged(item, answer["value"]).items() if "confidence" in answer else ():
            scores[is_right].append(answer["confidence"][f"/{name}"])
    if not (scores[True] and scores[False]):
        return None
    return float(np.mean((np.sign(np.subtract.outer(scores[True], scores[False])) + 1) / 2))


def report(items: list[dict[str, Any]], runs: dict[str, list[dict[str, Any]]]) -> Table:
    sets = {
        name: [at for at, item in enumerate(items) if item["set"] == name] for name in (item["set"] for item in items)
    }
    random = np.random.default_rng(0)
    resamples = [random.choice(rows, (RESAMPLES, len(rows))) for rows in sets.values()]
    columns = "mean F1", "the first minus this (95%)", "AUROC", "errors", "run on"
    table = Table("", *(f"{name}: F1, P, R" for name in sets), *columns)
    first = None
    for name, answers in runs.items():
        found = np.array([counts(item, answer["value"]) for item, answer in zip(items, answers, strict=True)])
        totals = np.array([found[rows].sum(0) for rows in sets.values()])
        means = np.mean([f1(found[rows].sum(1)) for rows in resamples], axis=0)
        first = means if first is None else first
        cells = [
            f"{f1(one):.0f}, {100 * one[0] / max(one[1], 1):.0f}, {100 * one[0] / max(one[2], 1):.0f}" for one in totals
        ]
        interval = "" if first is means else "{:+.1f} to {:+.1f}".format(*np.percentile(first - means, (2.5, 97.5)))
        area = auroc(items, answers)
        errors = sum("error" in answer for answer in answers)
        run_on = sum(bool(RUN_ON.search(json.dumps([answer["value"], answer.get("error")]))) for answer in answers)
        table.add_row(
            name, *cells, f"{f1(totals).mean():.1f}", interval, f"{area:.3f}" if area else "", f"{errors}", f"{run_on}"
        )
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("runs", nargs="+", metavar="NAME")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--items", type=int, help="take the first so many of each set")
    parser.add_argument("--answers", type=Path, required=True, metavar="DIR", help="one for each model and --items")
    arguments = parser.parse_intermixed_args()

    items, runs = read_items(arguments.folder, arguments.items), {}
    arguments.answers.mkdir(parents=True, exist_ok=True)
    for name in arguments.runs:
        if not (path := arguments.answers / f"{name}.jsonl").exists():
            pair = load(arguments.model, arguments.dtype)
            answers = peer(*pair, items) if name == "xgrammar" else ours(*pair, items, name == "quotes")
            path.write_text("".join(json.dumps(answer) + "\n" for answer in answers))
        runs[name] = list(map(json.loads, path.read_text().splitlines()))
    Console(width=160).print(report(items, runs))


if __name__ == "__main__":
    main()
