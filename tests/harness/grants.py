"""The grants that the manual calls enough."""

import re

from harness.rig import REPOSITORY


def manuals_grants(database: str) -> list[str]:
    block = re.findall(r"```sql\n(.*?)```", (REPOSITORY / "docs/security.md").read_text(), re.DOTALL)[0]
    return [grant.replace("analytics", database) for grant in re.findall(r"^(GRANT .*) TO penstock;", block, re.M)]
