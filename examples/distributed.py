"""Learn rows that are spread over several processes, with one reduction between them.

Start one copy for each process, on one machine or many:

    python examples/distributed.py --coordinator 127.0.0.1:9876 --num-processes 2 --process-id 0 &
    python examples/distributed.py --coordinator 127.0.0.1:9876 --num-processes 2 --process-id 1
"""

import argparse
import json

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

import jaxgp_online as gp

ROWS_PER_PROCESS = 48_000
TEST_INPUTS = np.array([-2.0, 0.5, 1.5])


def own_rows(process_id: int) -> tuple[np.ndarray, np.ndarray]:
    """Stands in for reading this process's part of the data."""
    random = np.random.default_rng(process_id)
    X = random.uniform(-3, 3, (ROWS_PER_PROCESS, 1))
    return X, np.sin(X[:, 0]) + 0.1 * random.normal(size=len(X))


def common_start() -> gp.State:
    """Every process must start from the same model and dictionary."""
    model = gp.SOGP(gp.kernels.RBF(), noise_variance=0.01, capacity=12)
    return gp.init(model, dictionary=np.linspace(-3, 3, 12))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--coordinator", required=True, help="HOST:PORT of process 0")
    parser.add_argument("--num-processes", type=int, required=True)
    parser.add_argument("--process-id", type=int, required=True, help="counted from 0")
    options = parser.parse_args()

    jax.config.update("jax_enable_x64", True)
    jax.distributed.initialize(
        options.coordinator,
        options.num_processes,
        options.process_id,
        coordinator_bind_address=options.coordinator,  # by default, it listens on every interface
        cluster_detection_method="deactivate",
    )
    mesh = jax.make_mesh((jax.device_count(),), ("rows",))
    by_rows = NamedSharding(mesh, PartitionSpec("rows"))
    X, y = jax.make_array_from_process_local_data(by_rows, own_rows(options.process_id))

    state = gp.absorb(common_start(), X, y)

    if options.process_id == 0:  # each process now holds the whole posterior
        mean, variance = (part.tolist() for part in gp.predict(state, TEST_INPUTS))
        print(json.dumps({"rows": int(state.num_seen), "mean": mean, "variance": variance}))


if __name__ == "__main__":
    main()
