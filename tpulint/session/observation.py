"""What a script did, as its worker reported it."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from tpulint.base.paths import display_path
from tpulint.diagnostics.report import FileRemark
from tpulint.ir.program import Program
from tpulint.protocol.messages import Trace
from tpulint.protocol.observations import Compile, Site, Static, Tally
from tpulint.source.files import Sources

_Key = tuple[Site, frozenset[Static]]


@dataclass
class Observation:
    tally: Tally = field(default_factory=Tally)
    compiles: dict[int, Compile] = field(default_factory=dict)
    traces: dict[_Key, Trace] = field(default_factory=dict)
    failed: Trace | None = None
    """Stands for the script, if it crashed or jitted nothing."""
    printed: str = ""
    interrupted: bool = False

    @property
    def finished(self) -> bool:
        return not (self.failed or self.tally.ending or self.tally.failed_tests)

    def targets(self) -> Iterator[tuple[Trace, int, int]]:
        """Each under a name of its own, with its calls and its compiles."""
        owners = {used: (c.site, self.compiles[used].choices) for c in self.tally.calls for used in c.compiled}
        compiles, calls = Counter(owners.values()), Counter[_Key | None]()
        for used, count in (run for site in self.tally.calls for run in site.runs):
            calls[owners.get(used)] += count
        shared, taken = Counter(site.function for site, _ in self.traces), Counter[str]()
        for key, trace in self.traces.items():
            name = trace.name if shared[trace.name] == 1 else f"{trace.name} ({self._mark(key)})"
            taken[name] += 1
            name += f" #{taken[name]}" if taken[name] > 1 else ""
            yield replace(trace, name=name), calls[key] or 1, compiles[key] or 1

    def programs(self) -> list[tuple[Program, int]]:
        """Each with its calls. There are none for a script that failed, which is reported as such."""
        return [(trace.program, calls) for trace, calls, _ in self.targets() if trace.program and not self.failed]

    def remarks(self) -> Iterator[FileRemark]:
        tally, span = self.tally, Sources().span
        yield from (FileRemark("", "stood in for", what) for what in tally.stood_in)
        if tally.ignored_data and not self.failed:
            yield FileRemark("", "not used", "--data, since the script had data of its own")
        if tally.ending and (not self.failed or (self.failed.failure and self.failed.failure.was_passed)):
            yield FileRemark("", "stopped", tally.ending + (f" ({span(tally.stopped_at)})" if tally.stopped_at else ""))
        if tally.failed_tests:
            yield FileRemark("", "tests failed", "what follows a failure was not seen (-v shows the output)")
        for place in map(span, tally.faked_reads):
            yield FileRemark(place.path, "read zeros (--execute computes real values)", f"{place.path}:{place.line}")
        yield from (FileRemark("", "left unchanged on disk", display_path(path)) for path in tally.diverted)

    def _mark(self, key: _Key) -> str:
        site, choices = key
        siblings = [other for at, other in self.traces if at == site]
        if own := choices - frozenset.intersection(*siblings):
            return ", ".join(f"{static.name}={static.text}" for static in sorted(own))
        return site.test.rpartition("::")[2] or f"{os.path.basename(site.frames[0].path)}:{site.frames[0].line}"
