"""The ClickHouse process: serves the data folder in its argument, with the config.xml of its working directory."""

import ctypes
import importlib
import importlib.util
import os
import sys
import types

# The engine is clickhouse-local, which keeps its ports open for as long as a query runs.
LISTEN_FOR_EVER = """
    SYSTEM START LISTEN TCP;
    SYSTEM START LISTEN HTTP;
    SELECT count() FROM system.numbers WHERE NOT ignore(sleepEachRow(1)) SETTINGS max_block_size = 1
"""


def load_engine() -> types.ModuleType:
    """Skips the package's `__init__`: it starts and stops an engine, after which Kafka tables no longer work."""
    found = importlib.util.find_spec("chdb")
    if not found or not found.submodule_search_locations:
        sys.exit("chdb-core is not installed: run this through ./dev")
    folder = found.submodule_search_locations[0]
    sys.modules["chdb"] = importlib.util.module_from_spec(found)
    ctypes.CDLL(f"{folder}/_chdb.abi3.so", sys.getdlopenflags() | getattr(os, "RTLD_DEEPBIND", 0))
    return importlib.import_module("chdb._chdb")


if __name__ == "__main__":
    sys.exit(load_engine().query(LISTEN_FOR_EVER, "TSV", path=sys.argv[1]).error_message())
