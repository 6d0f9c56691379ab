"""What must be settled before Ray is imported, which a space file does."""

import logging
import os
import secrets
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr

from orchestrator.errors import BadInput

QUIET_AND_OURS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",  # It turns SIGTERM into an abort.
    "RAY_DATA_DISABLE_PROGRESS_BARS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",  # Tune's snapshots are never read.
    "TUNE_MAX_PENDING_TRIALS_PG": "10000",  # The dispatcher offers only what can be placed.
}


def prepare_environment(address: str | None) -> str | None:
    """Returns the cluster to join, or None to start a Ray of our own."""
    os.environ.update(QUIET_AND_OURS)
    if address is None and "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ:  # Under `ray job submit`.
        address = "auto"
    if address is not None and "://" in address:
        raise BadInput(
            f"--address takes auto or HOST:PORT, on a node of the cluster, not {address}. "
            "From elsewhere, use ray job submit."
        )
    if address not in (None, "local"):
        return address
    # Despite its name, this puts every listener on 127.0.0.1 on Linux too.
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    # With a token of its own, Ray neither reads nor writes ~/.ray/auth_token.
    os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(32))
    return None


@contextmanager
def quiet_ray(address: str | None) -> Iterator[None]:
    """A Ray for decoding a source. What it prints is of no use, and its errors are raised."""
    from orchestrator.cluster import connection

    on_sigterm = signal.getsignal(signal.SIGTERM)
    with ExitStack() as stack:
        logging.disable(logging.WARNING)
        stack.callback(logging.disable, logging.NOTSET)
        stack.enter_context(redirect_stderr(stack.enter_context(open(os.devnull, "w"))))
        stack.enter_context(connection.connected(address))
        signal.signal(signal.SIGTERM, on_sigterm)  # Ray has put in its own.
        yield
