"""An allocator with its settings, as a plan names it."""

from dataclasses import dataclass, field

BASELINE = "glibc"


def option_variable(plugin: str, option: str = "") -> str:
    """Return the variable that sets a plugin's option, or the prefix that all of them have."""
    return f"{plugin}_{option}".upper()


@dataclass(frozen=True)
class Allocator:
    """One column of a report. It is plain data, so that another machine can build it."""

    label: str
    name: str
    origin: str
    folder: str = ""  # a plugin's sources, as a portable path
    library: str = ""  # a library that was built elsewhere
    options: dict[str, str] = field(default_factory=dict)  # every option, defaults included
    env: dict[str, str] = field(default_factory=dict)
    limits: list[str] = field(default_factory=list)
    drain_ms: int = 0
    text: str = field(default="", compare=False)  # as given to -a
    version: str = ""  # of a packaged allocator
    caveat: str = ""  # what every report must say about it

    @property
    def is_libc(self) -> bool:
        return not self.folder and not self.library

    @property
    def preset(self) -> str:
        """The preset that was chosen, if any. `options` holds only its effects."""
        return self.env.get(option_variable(self.name, "preset"), "")

    @property
    def variables(self) -> dict[str, str]:
        """The environment variables that do something other than set one of `options`."""
        names = (*self.options, "preset") if self.options else ()
        carriers = {option_variable(self.name, option) for option in names}
        return {name: value for name, value in self.env.items() if name not in carriers}
