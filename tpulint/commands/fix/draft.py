"""The project with edits made in memory, and how it reaches the disk."""

import contextlib
import difflib
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from tpulint.base.atomic import staged
from tpulint.base.errors import UsageError
from tpulint.base.paths import display_path
from tpulint.commands.fix.edits import Edit, Uneditable, edited, with_numbers
from tpulint.source.text import decoded
from tpulint.static.origins.values import COMMAND, TARGET


@dataclass(frozen=True)
class Draft:
    files: Mapping[str, bytes] = field(default_factory=dict)
    """By real path."""
    calls: Mapping[str, str] = field(default_factory=dict)
    """For each one-line target that was changed, what it has become."""
    commands: Mapping[str, str] = field(default_factory=dict)
    """Likewise for each command."""
    on_disk: dict[str, bytes] = field(default_factory=dict)
    """Each file as it was first read. All the drafts of a run share this."""

    def read(self, path: str) -> bytes:
        real = os.path.realpath(path)
        if real not in self.on_disk:
            self.on_disk[real] = Path(real).read_bytes()
        return self.files.get(real, self.on_disk[real])

    def edited(self, edits: Sequence[Edit], root: Path, call: str | None = None) -> "Draft":
        """`call` is the target or the command, as it was first written, to which any edits outside files belong."""
        by_path: dict[str, list[Edit]] = defaultdict(list)
        for edit in edits:
            by_path[edit.place.path].append(edit)
        files, calls, commands = dict(self.files), dict(self.calls), dict(self.commands)
        for path, its_edits in by_path.items():
            if path == TARGET:
                assert call
                calls[call] = edited(calls.get(call, call).encode(), its_edits).decode()
                continue
            if path == COMMAND:
                assert call
                commands[call] = os.fsdecode(with_numbers(os.fsencode(commands.get(call, call)), its_edits))
                continue
            real = Path(path).resolve()
            if not real.is_relative_to(root.resolve()) or {"site-packages", "dist-packages"} & set(real.parts):
                raise Uneditable(f"{display_path(real)} is outside the project")
            if real.suffix == ".ipynb":
                raise Uneditable("tpulint does not edit notebooks")
            if real.suffix != ".py" and not all(edit.text.isdigit() for edit in its_edits):
                raise Uneditable(f"tpulint edits only the numbers in {display_path(real)}")
            files[str(real)] = (edited if real.suffix == ".py" else with_numbers)(self.read(path), its_edits)
        return replace(self, files=files, calls=calls, commands=commands)

    @property
    def changed(self) -> list[str]:
        return sorted(path for path, data in self.files.items() if data != self.on_disk[path])

    def diff(self) -> Iterator[str]:
        for path in self.changed:
            before, after = (
                decoded(data).removesuffix("\n").split("\n") for data in (self.on_disk[path], self.files[path])
            )
            yield from difflib.unified_diff(before, after, display_path(path), display_path(path), lineterm="")

    def write(self) -> None:
        """Every file is staged before any is replaced, so a full disk or a refusal leaves them all as they were."""
        try:
            with contextlib.ExitStack() as drafts:
                commits = {}
                for path in self.changed:
                    if not os.access(path, os.W_OK):
                        raise PermissionError(0, "it is read-only")
                    commits[path] = drafts.enter_context(staged(path, self.files[path]))
                for path in self.changed:
                    if Path(path).read_bytes() != self.on_disk[path]:
                        name = display_path(path)
                        raise UsageError(f"{name} changed meanwhile, so nothing was written. Run it again.")
                for path in self.changed:
                    commits[path]()
        except OSError as error:
            raise UsageError(f"cannot write {display_path(path)}: {error.strerror}. The edits are above.") from None
