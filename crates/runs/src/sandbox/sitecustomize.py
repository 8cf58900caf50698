"""Makes Python import a run's copy wherever it would import the user's checkout.

It runs in whichever Python the project uses, so it keeps to old syntax. It imports only what is
loaded already, since a file in the copy could take the place of anything else.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType

machinery = sys.modules["_frozen_importlib_external"]


def is_within(path: str, folders: "list[str]") -> bool:
    return any(path == folder or path.startswith(os.path.join(folder, "")) for folder in folders)


def read(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return file.read().decode("utf-8", "replace")
    except OSError:
        return ""


class CopyFinder:
    """Asks the other finders, and corrects their answers."""

    stale_files: "dict[str, set[str]]"

    def __init__(
        self,
        roots: "list[str]",
        copy: str,
        borrowed: "list[str]",
        changed: "list[str]",
        added: "list[str]",
        doubts: str,
    ) -> None:
        self.roots = roots
        self.copy = copy
        self.environments = [os.path.realpath(it) for it in (sys.prefix, sys.base_prefix)]
        self.borrowed = borrowed
        self.changed = changed
        self.added = set(added)
        self.doubts = doubts
        self.stale_files = {}

    def in_copy(self, path: str) -> str:
        """The copy's twin of one of the user's sources, and any other path as it is."""
        real = os.path.realpath(path)
        roots = [root for root in self.roots if is_within(real, [root])]
        if not roots or is_within(real, [self.copy]):
            return path
        inside = [it for it in self.borrowed + self.environments if is_within(it, roots[-1:])]
        if is_within(real, inside):
            return path
        return self.copy + real[len(roots[-1]) :]

    def find_spec(
        self, name: str, path: "Sequence[str] | None" = None, target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            find = getattr(finder, "find_spec", None)
            spec = find(name, path, target) if find else None
            if spec is not None:
                spec = self.redirect(spec)
                if path is None and spec.has_location and spec.origin:
                    self.inspect(name, spec.origin)
                return spec
        return None

    def redirect(self, spec: "ModuleSpec") -> "ModuleSpec":
        folders = spec.submodule_search_locations
        if isinstance(folders, list):
            folders[:] = [self.in_copy(folder) for folder in folders]
        if not spec.has_location or not spec.origin:
            return spec
        origin = self.in_copy(spec.origin)
        if origin == spec.origin:
            return spec
        if not os.path.exists(origin):
            raise ModuleNotFoundError("No module named " + repr(spec.name), name=spec.name)
        redirected: ModuleSpec = machinery.spec_from_file_location(
            spec.name, origin, submodule_search_locations=folders
        )
        return redirected

    def inspect(self, name: str, origin: str) -> None:
        """Notes a top-level module that is not the one that the checks are meant to run."""
        origin = os.path.abspath(origin)
        # Python has a package `test`, and careless libraries install `tests`.
        if origin in self.added and name not in ("test", "tests") and self.is_installed(name):
            file = os.path.relpath(origin, self.copy)
            self.doubt("the new file " + file + " takes the place of the module `" + name + "`")
        folder = os.path.dirname(origin)
        if os.path.basename(origin).startswith("__init__."):
            folder = os.path.dirname(folder)
        if self.changed and origin in self.installed_from_checkout(folder):
            self.doubt(
                "the checks import `" + name + "` as it was installed from your checkout, "
                "not from the change; install it with `pip install -e`"
            )

    def is_installed(self, name: str) -> bool:
        folders = [it for it in sys.path if is_within(os.path.realpath(it), self.environments)]
        folders += [it for it in sys.path if not is_within(os.path.realpath(it), [self.copy])]
        spec = machinery.PathFinder.find_spec(name, folders)
        return spec is not None and spec.has_location and spec.origin not in self.added

    def installed_from_checkout(self, folder: str) -> "set[str]":
        """The files that a plain `pip install` copied there from sources that have changed."""
        if folder not in self.stale_files:
            files = self.stale_files[folder] = set()
            for entry in os.listdir(folder) if folder.endswith("-packages") else []:
                if entry.endswith(".dist-info") and self.is_stale(os.path.join(folder, entry)):
                    for line in read(os.path.join(folder, entry, "RECORD")).splitlines():
                        files.add(os.path.normpath(os.path.join(folder, line.split(",")[0])))
        return self.stale_files[folder]

    def is_stale(self, distribution: str) -> bool:
        record = read(os.path.join(distribution, "direct_url.json"))
        if '"file://' not in record or '"editable":true' in record.replace(" ", ""):
            return False
        first, *escaped = record.split('"file://')[1].split('"')[0].split("%")
        parts = [bytes.fromhex(part[:2]) + part[2:].encode() for part in escaped]
        source = os.fsdecode(first.encode() + b"".join(parts))
        twin = self.in_copy(source)
        return twin != source and any(is_within(path, [twin]) for path in self.changed)

    def doubt(self, reason: str) -> None:
        with open(self.doubts, "ab") as file:
            file.write(os.fsencode(reason) + b"\n")


def start(finder: CopyFinder) -> None:
    sys.path[:] = [finder.in_copy(folder) for folder in sys.path]
    sys.meta_path.insert(0, finder)

    # This module hides the one that a distribution or a user may have.
    own = os.path.dirname(os.path.abspath(__file__))
    others = [folder for folder in sys.path if os.path.abspath(folder) != own]
    hidden = machinery.PathFinder.find_spec("sitecustomize", others)
    if hidden is not None and hidden.has_location:
        hidden.loader.exec_module(sys.modules["_frozen_importlib"].module_from_spec(hidden))
