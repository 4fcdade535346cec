"""How this machine reaches Debian's packages and PyPI, so that an image's build can do the same."""

import ast
import os
import re
import ssl
import subprocess
import sys
from pathlib import Path

_APT_SETTINGS = ("Acquire::Check-Valid-Until", "Acquire::Check-Date", "Acquire::Retries")


def _ask(*argv: str) -> list[str]:
    try:
        return subprocess.run(argv, capture_output=True, text=True, check=True).stdout.splitlines()
    except (OSError, subprocess.CalledProcessError):
        return []


def without_credentials(text: str) -> str:
    """Remove passwords from URLs. Anyone can read an image's build arguments and apt sources."""
    return re.sub(r"(?<=://)[^/\s]*@", "", text)


def _apt(key: str) -> str:
    return "".join(_ask("apt-config", "dump", "--format", "%v%n", key)[:1])


def _pip(key: str) -> str:
    settings = dict(
        line.split("=", 1) for line in _ask(sys.executable, "-m", "pip", "config", "list")
    )
    found = (settings.get(f"{section}.{key}") for section in (":env:", "install", "global"))
    return str(ast.literal_eval(next(filter(None, found), "''")))


def apt_settings() -> dict[str, str]:
    return {key: value for key in _APT_SETTINGS if (value := _apt(key))}


def debian_mirror(label: str) -> str:
    """Return the URL from which apt gets Debian's archive of this label, or "" if it does not."""
    asked = ("apt-get", "indextargets", "--format", "$(REPO_URI)", "Origin: Debian")
    found = [uri for uri in _ask(*asked, f"Label: {label}") if uri.startswith("http")]
    return without_credentials(found[0]) if found else ""


def certificates() -> Path | None:
    chosen = (_pip("cert"), os.environ.get("REQUESTS_CA_BUNDLE"))
    names = filter(None, (*chosen, ssl.get_default_verify_paths().cafile))
    return next((path for path in map(Path, names) if path.is_file()), None)


def build_arguments() -> dict[str, str]:
    arguments = {
        "APT_OPTIONS": " ".join(f"-o {key}={value}" for key, value in apt_settings().items()),
        "PIP_INDEX_URL": without_credentials(_pip("index-url")),
        "PIP_EXTRA_INDEX_URL": without_credentials(" ".join(_pip("extra-index-url").split())),
    }
    # Docker keeps these three out of the image's history, so they may hold a password.
    for name in ("http_proxy", "https_proxy", "no_proxy"):
        arguments[name] = os.environ.get(name) or os.environ.get(name.upper(), "")
    arguments["http_proxy"] = arguments["http_proxy"] or _apt("Acquire::http::Proxy")
    return {name: value for name, value in arguments.items() if value}
