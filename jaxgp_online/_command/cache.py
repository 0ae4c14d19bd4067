"""Keep compiled programs on disk, so that a second run does not compile them again."""

import os
import warnings

import jax
import platformdirs

from jaxgp_online._command.console import PROGRAM, note

# Each yields to JAX's own environment variable of the same name.
_SETTINGS = {
    "jax_persistent_cache_min_compile_time_secs": 0,
    "jax_compilation_cache_max_size": 2**30,  # It also makes JAX lock the folder.
}


def enable() -> None:
    # A damaged entry is compiled again, which costs only time.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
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
