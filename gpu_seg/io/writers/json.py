"""JSON documents that commands write for their users."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gpu_seg.io.signatures import SOFTWARE


def write_json(path: Path, document: Mapping[str, Any]) -> None:
    """Write `document` after the key `software`, by which `OutputGuard` recognises the file."""
    text = json.dumps({"software": SOFTWARE, **document}, indent=1)
    path.write_text(text + "\n", encoding="utf-8")
