"""The problem files that ship with the package."""

from importlib.resources import files

from ...core.errors import InputError, suggestion


def preset_names() -> list[str]:
    names = (file.name for file in files(__name__).iterdir())
    return sorted(name.removesuffix(".toml") for name in names if name.endswith(".toml"))


def preset_text(name: str) -> str:
    """The preset's problem file. Its first line is a comment that sums it up."""
    if name not in preset_names():
        raise InputError(f"unknown preset {name!r}: {suggestion(name, preset_names())}")
    return (files(__name__) / f"{name}.toml").read_text(encoding="utf-8")
