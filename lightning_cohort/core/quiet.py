"""Silence the libraries' informational logging."""

import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from transformers.utils import logging as transformers_logging


@contextmanager
def quiet() -> Iterator[None]:
    """Hide the libraries' notices and tips. Their warnings about the user's own choices stay."""
    loggers = [logging.getLogger(name) for name in ("lightning.pytorch", "lightning.fabric")]
    levels = [logger.level for logger in loggers]
    verbosity = transformers_logging.get_verbosity()
    for logger in loggers:
        logger.setLevel(logging.WARNING)
    transformers_logging.set_verbosity_error()
    bars = transformers_logging.is_progress_bar_enabled() and not sys.stderr.isatty()
    if bars:  # In a log, a bar is a screenful of lines.
        transformers_logging.disable_progress_bar()
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", category=FutureWarning, module="lightning")
            warnings.filterwarnings("ignore", message="fan_in_fan_out is set")  # PEFT corrects it.
            warnings.filterwarnings("ignore", message="Found an incompatible version of torchao")
            yield
    finally:
        transformers_logging.set_verbosity(verbosity)
        if bars:
            transformers_logging.enable_progress_bar()
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
