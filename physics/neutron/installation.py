"""Finding an installed McStas."""

import os
import shutil
import sys
from pathlib import Path


def home() -> Path | None:
    """The installation that PROBEGYM_MCSTAS names, the one that `make peers` built, or the
    PATH's."""
    found = shutil.which("mcrun")
    named = os.environ.get("PROBEGYM_MCSTAS")
    places = [Path(sys.prefix, "peers/mcstas"), *([Path(found).parents[1]] if found else [])]
    return next(
        (p for p in ([Path(named)] if named else places) if (p / "bin/mcrun").exists()), None
    )


def examples(pattern: str = "*.instr") -> list[Path]:
    """The instruments that it ships, which any other may include."""
    root = home()
    return sorted((root / "share/mcstas/resources/examples").rglob(pattern)) if root else []
