"""Decides which of the values that a command sets under one name may be the one that the code reads."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

from tpulint.source.syntax import flag_names, last_name
from tpulint.static.origins.arguments import names_of_flag
from tpulint.static.origins.command_words import command_entries
from tpulint.static.origins.config_files import entries_in
from tpulint.static.origins.entries import Entry, Layer, telling
from tpulint.static.origins.project import ProjectFiles
from tpulint.static.origins.values import Keys, Launch, Value

_MOST_HOPS = 8


class Overrides:
    """What the command's arguments and the config files that it read have set."""

    def __init__(self, launch: Launch, project: ProjectFiles) -> None:
        self._launch, self._project = launch, project

    def chosen(self, keys: Keys, own: Sequence[Entry] = (), hops: int = _MOST_HOPS) -> list[Value]:
        """For code that reads these keys, among all that is set and its `own` defaults. Several, if it is in doubt."""
        fitting = [each for each in (*own, *self._by_name.get(keys[-1], ())) if _agree(each.keys, keys)]
        standing = [each for each in fitting if not any(_replaces(other, each, keys) for other in fitting)]
        return self._values(standing, hops)

    def bound(self, owner: str, name: str, default: Sequence[Value]) -> list[Value] | None:
        """What gin or Hydra passes to this class or function in place of the default, or None if they pass nothing."""
        entries = [each for each in self._by_name.get(name, ()) if each.owner == owner]
        if not entries:
            return None
        # Hydra's override names the section, and not the class.
        entries += [each for each in self._given(name) if any(each.keys == other.keys for other in entries)]
        standing = [each for each in entries if not any(_overrides(other, each) for other in entries)]
        is_scoped = all(each.file.endswith(".gin") and len(each.keys) > 2 for each in entries)
        return self._values(standing, _MOST_HOPS) + list(default) * is_scoped

    def flag(self, names: Sequence[str], default: list[Value]) -> list[Value]:
        given = [each for name in names for each in self._given(name.rpartition(".")[2]) if ".".join(each.keys) == name]
        return self._values(given, _MOST_HOPS) if given else default

    def _given(self, name: str) -> list[Entry]:
        return [each for each in self._by_name.get(name, ()) if each.layer == Layer.COMMAND]

    def _values(self, entries: Sequence[Entry], hops: int) -> list[Value]:
        found = [value for entry in entries for value in entry.values]
        for entry in (entry for entry in entries if entry.refers_to and hops):
            # A reference gives all its keys, so an entry that has just those is the one.
            exact = [each for each in self._by_name.get(entry.refers_to[-1], ()) if each.keys == entry.refers_to]
            top = [each for each in exact if each.layer == max(other.layer for other in exact)]
            found += self._values(top, hops - 1) if top else self.chosen(entry.refers_to, hops=hops - 1)
        return found

    @cached_property
    def _by_name(self) -> dict[str, list[Entry]]:
        by_name = defaultdict(list)
        for entry in (*self._in_files(), *self._on_command_line()):
            by_name[entry.keys[-1]].append(entry)
        return dict(by_name)

    def _in_files(self) -> Iterator[Entry]:
        paths = [path for path in self._launch.files if not path.endswith(".py")]
        paths += (file.path for word in ("OmegaConf.create(", "safe_load(") for file in self._project.run_files(word))
        entries = [
            entry for path in dict.fromkeys(paths) for entry in entries_in(path, self._project.file(path).source)
        ]
        # Hydra puts a group's file under the group's name, unless its header says otherwise.
        groups = {entry.keys[1].rpartition(" ")[2] for entry in entries if entry.keys[:-1] == ("defaults",)}
        for entry in entries:
            group = Path(entry.file).parent.name
            is_member = group in groups and "@package" not in self._project.file(entry.file).source.text
            yield entry._replace(keys=(*telling([group] * is_member + [*entry.keys[:-1]]), entry.keys[-1]))

    def _on_command_line(self) -> Iterator[Entry]:
        entries = command_entries(self._launch.words)
        files = self._project.run_files("add_argument") + self._project.run_files("click") if entries else []
        calls = (call for file in files for call in file.calls if last_name(call.func) in ("add_argument", "option"))
        flags = [(flag_names(call.args), names_of_flag(call)) for call in calls]
        for entry in entries:
            # argparse takes the start of a flag too, and may keep its value under another name.
            typed = ".".join(entry.keys)
            meant = [names for spellings, names in flags if typed in spellings]
            meant = meant or [names for spellings, names in flags if any(each.startswith(typed) for each in spellings)]
            aliases = {tuple(name.split(".")) for names in meant[:1] for name in names}
            yield from (entry._replace(keys=keys) for keys in sorted(aliases or [entry.keys]))


def _agree(first: Keys, second: Keys) -> bool:
    """Either may lack its outer sections."""
    return all(one == other for one, other in zip(reversed(first), reversed(second)))


def _overrides(new: Entry, old: Entry) -> bool:
    return new.layer > old.layer and new.keys[-len(old.keys) :] == old.keys


def _replaces(new: Entry, old: Entry, read: Keys) -> bool:
    """`decoder.width` replaces a plain `width` only for code that is known to read the decoder's."""
    is_read = len(new.keys) <= len(read)
    if new.file and new.file == old.file and len(new.keys) > len(old.keys):
        return is_read
    is_stronger = new.layer == Layer.COMMAND or (new.layer == Layer.FILE and old.layer == Layer.DEFAULT)
    return is_stronger and _overrides(new, old) and (is_read or new.keys == old.keys)
