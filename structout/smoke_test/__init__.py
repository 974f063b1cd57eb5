"""The smoke test of a GGUF file: whether it is fit to publish."""

import os

from structout.smoke_test.results import Report


def smoke(
    path: str | os.PathLike[str],
    reference: str | os.PathLike[str] | None = None,
    strict: bool = False,
    *,
    tokenizer: str | os.PathLike[str] | None = None,
    generate: bool = True,
    gpu_layers: int | None = None,
) -> Report:
    """Test a GGUF model, as `structout smoke` does. A broken file gives a report that is not `ok`, never an error.

    `reference` is the hub model, folder or F16 file that it was made from. `strict` fails on warnings too. Without
    `generate`, only the header is read.
    """
    from structout.smoke_test.checks import SmokeTest

    original, given = (None if source is None else os.fspath(source) for source in (reference, tokenizer))
    return SmokeTest(original, strict, given, generate, gpu_layers).run(os.fspath(path))
