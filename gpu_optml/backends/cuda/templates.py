"""Finds and fills the kernel sources."""

from functools import cache
from pathlib import Path
from typing import Any

import jinja2


@cache
def _environment() -> jinja2.Environment:
    package = Path(__file__).resolve().parents[2]
    # A wheel carries the sources inside the package; a checkout has them beside it.
    installed = package / "_kernels"
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(
            installed if installed.is_dir() else package.parent / "kernels"
        ),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(**values)
