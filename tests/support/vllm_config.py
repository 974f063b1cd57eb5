"""vLLM's configuration, on a machine that could not run its workers."""

from copy import deepcopy
from unittest import mock

from vllm.engine.arg_utils import EngineArgs
from vllm.platforms.cpu import CpuPlatform
from vllm.utils.argparse_utils import FlexibleArgumentParser

_PARSER = EngineArgs.add_cli_args(FlexibleArgumentParser())


def config_from(*flags):
    # vLLM writes into the parser's defaults, so one server's reasoning parser would reach the next.
    arguments = deepcopy(_PARSER.parse_args(["--enforce-eager", *flags]))
    with mock.patch.object(CpuPlatform, "check_and_update_config"):  # It prepares CPU workers, which need triton-cpu.
        return EngineArgs.from_cli_args(arguments).create_engine_config()
