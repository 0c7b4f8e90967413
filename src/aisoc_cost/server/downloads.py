"""Naming a download after text that a caller chose."""

import re
from urllib.parse import quote


def attachment(file_name: str) -> dict[str, str]:
    safe = re.sub(r"[^\w.-]", "_", file_name)
    plain = re.sub(r"[^\w.-]", "_", safe, flags=re.ASCII)
    return {"content-disposition": f"attachment; filename=\"{plain}\"; filename*=UTF-8''{quote(safe)}"}
