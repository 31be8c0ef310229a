"""Plugins that only tests use, built from source."""

import functools
import hashlib
import os
import shlex
import shutil
from pathlib import Path

from harness import REPOSITORY
from services.install import CACHE, cached, run

_SOURCE = Path(__file__).parent / "hostile"
_TARGET = "wasm32-unknown-unknown"


@functools.cache
def _hostile() -> bytes:
    def build(folder: Path) -> None:
        cargo = shlex.split(os.environ.get("CARGO", "")) or [str(REPOSITORY / "dev"), "cargo"]
        # The folder and flags of the bundled plugins, so that their dependencies are not built again.
        builds = Path(os.environ.get("CARGO_TARGET_DIR", CACHE / "target"), "plugins")
        flags = {"CARGO_ENCODED_RUSTFLAGS": "-Ctarget-feature=+simd128"}
        options = ["--profile", "plugin", "--target", _TARGET, "--target-dir", str(builds)]
        run([*cargo, "build", "--manifest-path", _SOURCE / "Cargo.toml", *options], flags)
        folder.mkdir()
        shutil.copy(builds / _TARGET / "plugin/penstock_hostile.wasm", folder / "plugin.wasm")

    sources = [REPOSITORY / "wit/plugin.wit", *sorted(_SOURCE.rglob("*.rs"))]
    digest = hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()
    return (cached(f"hostile-{digest[:12]}", build) / "plugin.wasm").read_bytes()


def hostile(edition: int = 1) -> bytes:
    """The plugin in hostile/, whose rows for JSON records say `edition-N`."""
    assert _hostile().count(b"edition-1") == 1
    return _hostile().replace(b"edition-1", b"edition-%d" % edition)


def install(path: Path, content: bytes) -> Path:
    """Replaces a file in one step, as a deployment should."""
    draft = path.with_suffix(".new")
    draft.write_bytes(content)
    return draft.replace(path)
