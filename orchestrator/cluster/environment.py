"""What Ray reads from the environment, some of it as it is imported."""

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
    "TUNE_MAX_PENDING_TRIALS_PG": "10000",  # A sweep offers only what can be placed.
}
OF_A_PRIVATE_RAY = {
    # Despite its name, this puts every listener on 127.0.0.1 on Linux too.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_AUTH_MODE": "token",
    # At Ray's 15, a trial's threads wait for each other behind any busy process.
    "RAY_worker_niceness": "0",
    "RAY_prestart_worker_first_driver": "0",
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
    # With a token of its own, Ray neither reads nor writes ~/.ray/auth_token.
    os.environ.update(OF_A_PRIVATE_RAY, RAY_AUTH_TOKEN=secrets.token_hex(32))
    return None


@contextmanager
def environment_restored() -> Iterator[None]:
    """For a caller that lives on, and may start a Ray of its own."""
    before = dict(os.environ)
    try:
        yield
    finally:
        for name in os.environ.keys() - before:
            del os.environ[name]
        os.environ.update(before)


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
