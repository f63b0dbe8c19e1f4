"""The models of a run: the one under test, and the second models by role."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from harness.models.runtime import Runtime


@dataclass(frozen=True)
class Runtimes:
    main: Runtime
    second: Mapping[str, Runtime] = field(default_factory=dict)

    @property
    def warnings(self) -> list[str]:
        lines = [f"The second model '{role}': {line}" for role, one in self.second.items() for line in one.warnings]
        return sorted(self.main.warnings) + sorted(lines)

    def reset(self) -> None:
        for runtime in (self.main, *self.second.values()):
            runtime.reset()

    def close(self) -> None:
        for runtime in (self.main, *self.second.values()):
            runtime.close()
