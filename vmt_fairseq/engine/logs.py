"""Logging for code that runs on every batch, where a message would otherwise fill the log."""

import logging
from functools import cache


@cache
def log_once(logger: logging.Logger, message: str) -> None:
    logger.info(message)
