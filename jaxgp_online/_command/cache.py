"""Keep compiled programs on disk, so that a second run does not compile them again."""

import os
import re
from contextlib import suppress
from pathlib import Path

import jax
import platformdirs

from jaxgp_online._command.console import PROGRAM, note

# Each yields to JAX's own environment variable of the same name.
_SETTINGS = {
    "jax_persistent_cache_min_compile_time_secs": 0,
    "jax_compilation_cache_max_size": 2**30,  # It also makes JAX lock the folder.
}
_FAULT = re.compile(r"Error (reading|writing) persistent compilation cache entry for '([\w.-]+)'")


def enable() -> None:
    settings: dict[str, object] = dict(_SETTINGS)
    if jax.config.values["jax_compilation_cache_dir"] is not None:
        del settings["jax_compilation_cache_max_size"]  # Nothing is evicted from a user's folder.
    elif jax.config.values["jax_enable_compilation_cache"]:
        folder = platformdirs.user_cache_path(PROGRAM)
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # It will hold code that runs.
        except OSError as error:
            note(
                f"cannot keep compiled programs in {folder} ({error.strerror}); to start sooner "
                "next time, set JAX_COMPILATION_CACHE_DIR to a folder of your own"
            )
            return
        settings["jax_compilation_cache_dir"] = str(folder)
    for name, value in settings.items():
        if name.upper() not in os.environ:
            jax.config.update(name, value)


def repair(warning: str) -> None:
    """Clear what JAX has warned of, since it never writes over an entry, even a damaged one."""
    if not (fault := _FAULT.match(warning)):
        return
    folder = Path(jax.config.values["jax_compilation_cache_dir"])
    with suppress(OSError):
        if fault[1] == "reading":  # JAX names the program, and not which of its entries.
            for entry in folder.glob(f"{fault[2]}-*"):
                entry.unlink(missing_ok=True)
        else:  # An entry whose time of use was never written stops every later write.
            for entry in folder.glob("*-cache"):
                entry.with_name(entry.name.removesuffix("cache") + "atime").touch()
