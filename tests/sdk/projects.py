"""A plugin project in a scratch folder, driven through the binary."""

import fcntl
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from harness import Result
from harness.host import run_command
from sdk.toolchains import environment, lay_out
from services import CACHE

# A cold build on a busy machine.
_BUILD_SECONDS = 550


@contextmanager
def _locked(file: Path) -> Iterator[None]:
    with open(file, "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@dataclass(frozen=True)
class Project:
    folder: Path
    language: str

    @classmethod
    def built(cls, folder: Path, language: str, *sources: Path) -> Self:
        """Builds once, however many of pytest's workers ask for that folder."""
        project = cls(folder, language)
        with _locked(folder.with_suffix(".lock")):
            if not project.plugin.exists():
                shutil.rmtree(folder, ignore_errors=True)
                lay_out(folder, language, *sources)
                project.build()
                # Fills the cache of compiled code.
                project.penstock("plugin", "inspect", project.plugin)
        return project

    @property
    def plugin(self) -> Path:
        return self.folder / "plugin.wasm"

    def penstock(self, *arguments: object, code: int = 0, env: dict[str, str] | None = None) -> Result:
        env = {"CACHE_DIRECTORY": str(self.folder.parent), **(env or {})}
        return run_command(*arguments, folder=self.folder, code=code, env=env, timeout=_BUILD_SECONDS)

    def build(self, code: int = 0) -> Result:
        with _locked(CACHE / f".plugin-{self.language}.lock"):
            if self.language == "rust":
                self._share_dependencies()
            return self.penstock("plugin", "build", code=code, env=environment(self.language))

    def _share_dependencies(self) -> None:
        """They take a minute to compile. Cargo tells these projects apart only by their files' times."""
        shared = CACHE / "plugin-target"
        shared.mkdir(exist_ok=True)
        if not (self.folder / "target").exists():
            (self.folder / "target").symlink_to(shared)
        (self.folder / "src/lib.rs").touch()

    def test(self, *flags: object) -> Any:
        """The report of a `plugin test` that passes."""
        return json.loads(self.penstock("plugin", "test", "--json", *flags).stdout)
