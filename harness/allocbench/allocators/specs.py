"""Turns the text given to -a into an allocator with checked settings."""

import itertools
import math
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace

from allocbench.allocators import catalogue, options, peers
from allocbench.allocators.catalogue import Entry
from allocbench.base import elf, host, paths
from allocbench.base.errors import UserError, unknown
from allocbench.model.allocators import BASELINE, Allocator, option_variable

DEFAULT = ("freeguard", "guarder", "s2malloc")
MOST_IN_SWEEP = 256

# Paths may hold colons and values may hold commas, so each splits only before a "name=".
_KEY = r"(?:env\.)?\w+="
_SPEC = re.compile(rf"(?:([^=/:]+)=)?(.+?)(?::({_KEY}.*))?", re.DOTALL)
_TUNING = re.compile(
    r"LD_PRELOAD$|LD_AUDIT$|GLIBC_TUNABLES$|ALLOCBENCH_(COUNTERS|WITNESS)$"
    r"|(JE_|_RJEM_)?MALLOC_|MIMALLOC_|TCMALLOC_|SCUDO_|SNMALLOC_"
)


def _find(target: str, arch: str) -> Entry:
    known, path = catalogue.entries(), paths.expand(target)
    if target in known:
        return known[target]
    packaged = peers.known()
    if peer := packaged.get(target):
        return Entry(peer.name, peer.description, "packaged", library=peer.require(arch))
    if (name := target.partition(":")[0]) in known | packaged:
        raise UserError(f"cannot read '{target}'; options are written {name}:option=value,...")
    if os.path.isfile(path / "allocator.toml"):  # noqa: PTH113 (never raises on a bad name)
        return catalogue.read_plugin(path.resolve())
    if "/" not in target and ".so" not in target:
        raise unknown("allocator", target, known | packaged)
    if path.is_dir():
        raise UserError(f"{path} has no allocator.toml; give a plugin's folder or a .so file")
    if not path.is_file():
        raise UserError(f"{path} does not exist; give a plugin's folder or a .so file")
    header = elf.inspect(path)
    if not header or not header.shared:
        raise UserError(f"{path} is not a 64-bit shared library, so it cannot be preloaded")
    name = path.name.partition(".so")[0].removeprefix("lib") or path.name
    return Entry(name, "", "foreign", library=path.absolute())


def _read_settings(entry: Entry, settings: str | None) -> tuple[dict[str, str], dict[str, str]]:
    """Return the options given after the colon, and the variables that the settings become."""
    declared = dict(entry.declared)
    if entry.presets:
        declared[options.PRESET] = options.preset_option(entry.presets)
    variables = {option_variable(entry.name, name): name for name in declared}
    given, env = {}, {}
    for setting in re.split(rf",(?={_KEY})", settings) if settings else ():
        key, _, value = setting.partition("=")
        variable = key.removeprefix("env.")
        if key.startswith("env.") and variable not in variables:
            if variable == "LD_PRELOAD":
                raise UserError("env.LD_PRELOAD would replace the allocator; use label=/path.so")
            if entry.folder and variable.startswith(option_variable(entry.name)):
                raise unknown(f"{entry.name} variable", variable, variables)
            env[variable] = value
            continue
        key = variables[variable] if key.startswith("env.") else key
        if not declared:
            raise UserError(f"{entry.name} has no options; to set a variable, use env.{setting}")
        if key == options.PRESET and key not in declared:
            raise UserError(f"{entry.name} has no presets")
        if key not in declared:
            raise unknown(f"{entry.name} option", key, declared)
        given[key] = declared[key].validate(entry.name, value)
        env[option_variable(entry.name, key)] = given[key]
    return given, env


def _effective_options(entry: Entry, given: Mapping[str, str]) -> dict[str, str]:
    """Return every option's value: the default, unless the preset or the user sets another."""
    values = {name: option.default for name, option in entry.declared.items()}
    if preset := entry.presets.get(given.get(options.PRESET, "")):
        values |= preset.settings
    return values | {name: value for name, value in given.items() if name in entry.declared}


def parse(text: str, arch: str | None = None) -> Allocator:
    """Read `[label=]name|folder|library[:option=value,env.NAME=value,...]`."""
    parts = _SPEC.fullmatch(text)
    if not parts:
        raise UserError("-a needs an allocator; `allocbench list allocators` names them")
    label, target, settings = parts.groups()
    entry = _find(target, arch or host.arch())
    given, env = _read_settings(entry, settings)
    label = label or (f"{entry.name}:{settings}" if settings else entry.name)
    if label == BASELINE and (entry.origin != "system" or env):
        raise UserError(f"the label '{BASELINE}' is the baseline's; choose another for '{text}'")
    return Allocator(
        label=label,
        name=entry.name,
        origin=entry.origin,
        folder=paths.portable(entry.folder) if entry.folder else "",
        library=str(entry.library or ""),
        options=_effective_options(entry, given),
        env=env,
        limits=list(entry.limits),
        drain_ms=entry.drain_ms,
        caveat=entry.caveat,
        text=text,
        version=peers.version(entry.library)
        if entry.library and entry.origin == "packaged"
        else "",
    )


def sweep(text: str, arch: str | None = None) -> list[Allocator]:
    r"""Return an allocator for each combination of values written `a|b`. `\|` is a literal bar."""
    parts = _SPEC.fullmatch(text)
    if not parts or "|" not in (parts[3] or ""):
        return [parse(text, arch)]
    label, target, settings = parts.groups()
    choices = []
    for setting in re.split(rf",(?={_KEY})", settings):
        key, _, values = setting.partition("=")
        each = (value.replace("\\|", "|") for value in re.split(r"(?<!\\)\|", values))
        choices.append([f"{key}={value}" for value in dict.fromkeys(each)])
    if math.prod(map(len, choices)) > MOST_IN_SWEEP:
        raise UserError(f"'{text}' is a sweep over more than {MOST_IN_SWEEP} allocators")
    found = []
    for one in itertools.product(*choices):
        allocator = parse(f"{f'{label}=' if label else ''}{target}:{','.join(one)}", arch)
        swept = [setting for setting, all_ in zip(one, choices, strict=True) if len(all_) > 1]
        if label and swept:
            allocator = replace(allocator, label=f"{label}:{','.join(swept)}")
        found.append(allocator)
    return found


def select(texts: Iterable[str], arch: str | None = None) -> list[Allocator]:
    """Return the baseline, followed by the allocators given to -a or by the default ones."""
    chosen = {BASELINE: parse(BASELINE)}
    everything = [e.name for e in catalogue.entries().values() if e.origin != "example"]
    everything += peers.installed(arch or host.arch())
    for text in list(texts) or DEFAULT:
        for allocator in (
            [parse(e, arch) for e in everything] if text == "all" else sweep(text, arch)
        ):
            if chosen.setdefault(allocator.label, allocator) != allocator:
                raise UserError(
                    f"two allocators are labelled '{allocator.label}'; "
                    "tell them apart with -a LABEL=..."
                )
    return list(chosen.values())


def without_tuning(env: Mapping[str, str], allocators: Iterable[Allocator]) -> dict[str, str]:
    """Drop every variable that could choose or tune an allocator without the run recording it."""
    plugins = {a.name for a in allocators if a.folder}
    plugins |= {entry.name for entry in catalogue.entries().values() if entry.folder}
    prefixes = tuple(map(option_variable, plugins))
    return {k: v for k, v in env.items() if not _TUNING.match(k) and not k.startswith(prefixes)}
