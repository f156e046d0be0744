"""Starts a private Ray on this machine, or joins a user's cluster."""

import os
import secrets
import site
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import platformdirs

from hardmine_nerf.settings import InputError

_QUIET = {"logging_level": "ERROR", "log_to_driver": False}


@contextmanager
def running_ray(address: str | None) -> Iterator[Any]:
    """Gives the `ray` module. Ray reads some of its settings on import, so nothing of ours imports it earlier."""
    with tempfile.TemporaryDirectory(prefix="hm-", ignore_cleanup_errors=True) as scratch:
        settings = {"RAY_USAGE_STATS_ENABLED": "0", **({} if address else _private_settings())}
        with _environment(settings):
            try:
                import ray
            except ImportError as error:
                raise InputError(
                    "--pipeline.transport ray needs Ray: pip install 'hardmine-nerf[federated]'"
                ) from error
            if ray.is_initialized():  # By a program that uses us as a library, and that will also stop it.
                yield ray
                return
            if address:
                _join(ray, address)
            else:
                _start(ray, Path(scratch))
            try:
                yield ray
            finally:
                ray.shutdown()


@contextmanager
def _environment(variables: dict[str, str]) -> Iterator[None]:
    """Ray and the processes that it starts take these settings from nowhere else."""
    before = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


def _private_settings() -> dict[str, str]:
    return {
        # Without this, Ray swaps a loopback address for the machine's outward one.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        # Other users of this machine can reach loopback too.
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
    }


def _start(ray: Any, scratch: Path) -> None:
    if ray._private.ray_constants.ENABLE_RAY_CLUSTER:
        raise InputError("Ray was imported before its listeners could be kept to loopback. Give --pipeline.ray-address")
    # Unless its home holds this file, Ray asks the cloud providers' metadata addresses where it is running.
    (scratch / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    from_real_home = {
        "NUMBA_CACHE_DIR": platformdirs.user_cache_dir("hardmine-nerf"),
        "TRITON_HOME": str(Path.home()),
        "PYTHONUSERBASE": site.getuserbase(),
    }
    with _environment({**from_real_home, **os.environ, "HOME": str(scratch)}):
        # One CPU, as Ray would start an idle worker for each. Our actors reserve none.
        ray.init(
            "local", num_cpus=1, include_dashboard=False, _node_ip_address="127.0.0.1", _temp_dir=str(scratch), **_QUIET
        )


def _join(ray: Any, address: str) -> None:
    try:
        ray.init(address, **_QUIET)
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"--pipeline.ray-address {address} can't be joined ({cause}). "
            "See that the cluster is running, and that RAY_AUTH_MODE and the token are the same here as there"
        ) from error
