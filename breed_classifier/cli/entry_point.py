"""What every command shares: logging, signals, and errors without tracebacks."""

import atexit
import functools
import gc
import io
import logging
import os
import shlex
import shutil
import signal
import subprocess
import sys
import sysconfig
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from breed_classifier.common.errors import RunInterruptedError, UserError
from breed_classifier.common.installation import explain_missing_packages

logger = logging.getLogger(__name__)

_TOP_LEVEL_MODULES = {"breed-train": "train_pipeline", "breed-info": "model_info"}


def print_next_command(name: str, *arguments: object) -> None:
    """Suggest the command `name`, spelled the way that the current one was started."""
    words = _find_command(name)
    if Path(words[0]).is_relative_to(Path.cwd() / ".venv"):
        words[0] = os.path.relpath(words[0])
    join = subprocess.list2cmdline if os.name == "nt" else shlex.join
    logger.info(f"Next: {join([*words, *map(str, arguments)])}")


def _find_command(name: str) -> list[str]:
    """Return the words that start the console script `name` in the current environment.

    PATH is not searched: under `uv run` it differs from the shell's, and it can lead to another
    environment. Scripts are not beside `sys.executable` on Colab, with conda on Windows, or after
    `pip install --user`.
    """
    cli_module = name.removeprefix("breed-").replace("-", "_")
    module = _TOP_LEVEL_MODULES.get(name, f"breed_classifier.cli.{cli_module}")
    launch_directory = Path(sys.argv[0]).parent
    if (source_path := launch_directory / f"{module}.py").exists():
        return [sys.executable, str(source_path)]
    search_path = os.pathsep.join([str(launch_directory.absolute()), sysconfig.get_path("scripts")])
    if script_path := shutil.which(name, path=search_path):
        return [script_path]
    return [sys.executable, "-m", module]


@contextmanager
def log_to_stderr() -> Iterator[None]:
    package_logger = logging.getLogger("breed_classifier")
    handler = logging.StreamHandler(sys.stderr)
    previous_level, previous_propagate = package_logger.level, package_logger.propagate
    package_logger.addHandler(handler)
    package_logger.setLevel(logging.INFO)
    package_logger.propagate = False  # some libraries install a handler on the root logger
    try:
        yield
    finally:
        package_logger.removeHandler(handler)
        package_logger.setLevel(previous_level)
        package_logger.propagate = previous_propagate


@contextmanager
def handle_stop_signals(handler: Callable[..., object]) -> Iterator[None]:
    """Install `handler` for SIGINT and SIGTERM."""
    previous = {
        number: signal.signal(number, handler) for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield
    finally:
        for number, previous_handler in previous.items():
            signal.signal(number, previous_handler)


@contextmanager
def freeze_imported_objects() -> Iterator[None]:
    """Exempt the block's objects from garbage collection, until the process exits.

    Importing PyTorch creates a million permanent objects. Scanning them takes about a second.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        atexit.register(gc.unfreeze)  # or extension modules report their objects as leaked


def handle_cli_errors(main: Callable[[list[str] | None], int | None]) -> Callable[..., int]:
    """Wrap an entry point, so that each expected failure gives one line and an exit code."""

    @functools.wraps(main)
    def run_command(argv: list[str] | None = None) -> int:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
        warnings.filterwarnings("ignore", module=r"PIL\.")  # they concern metadata that is unused
        with log_to_stderr(), handle_stop_signals(signal.default_int_handler):
            try:
                with explain_missing_packages():
                    exit_code = main(argv) or 0
                sys.stdout.flush()
                return exit_code
            except BrokenPipeError:
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
                return 141
            except (KeyboardInterrupt, RunInterruptedError) as interruption:
                logger.info(f"Stopped. {interruption}")
                return 130
            except (UserError, OSError) as error:
                logger.error(": ".join(["Error", *getattr(error, "__notes__", []), str(error)]))
            except MemoryError:
                logger.error("Error: out of memory. Close other programs, or lower --batch-size.")
            return 1

    return run_command


def parse_positive_int(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)
