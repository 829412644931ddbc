"""Lock an output folder, and keep its earlier contents when they are replaced."""

import hashlib
import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

from filelock import FileLock, Timeout

from lapfed.errors import InputError

from . import storage

LEDGER = ".written.json"
"""The hash of each table and figure as lapfed wrote it, which shows whether it was edited."""


def check_ours(folder: Path, manifest: str, names: Iterable[str]) -> None:
    """Refuse a folder in which files with these names are someone else's."""
    if (folder / manifest).exists():
        storage.read_manifest(folder, manifest)
    elif taken := [name for name in names if (folder / name).exists()]:
        raise InputError(f"{folder / taken[0]} is not lapfed's to overwrite; choose another folder")


@contextmanager
def locked(folder: Path, manifest: str, names: Iterable[str]) -> Iterator[None]:
    check_ours(folder, manifest, names)
    lock = FileLock(folder / ".lock", timeout=0)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise InputError(f"another lapfed command is using {folder}") from None
    except OSError as error:
        raise InputError(f"cannot write results to {folder}: {error.strerror}") from None
    try:
        yield
    finally:
        lock.release()


def new_archive(folder: Path) -> Path:
    archive = folder / "earlier" / datetime.now().strftime("%Y-%m-%d_%H-%M-%S_%f")
    archive.mkdir(parents=True)
    return archive


def archive(folder: Path, moved: Iterable[Path], copied: Iterable[Path] = ()) -> None:
    """Put those of these files that exist into a new folder under earlier/, copies first."""
    earlier = new_archive(folder)
    for path in filter(Path.exists, copied):
        storage.write_whole(earlier / path.relative_to(folder), path.read_bytes())
    for path in filter(Path.exists, moved):
        (target := earlier / path.relative_to(folder)).parent.mkdir(exist_ok=True)
        path.rename(target)


def replace_outputs(
    folder: Path, contents: Mapping[str, bytes | str], outdated: Iterable[Path] = ()
) -> None:
    """Write these files. Any that the user has edited is archived first.

    Of the `outdated` files, those that are still as lapfed wrote them are deleted.
    """
    written = _read_ledger(folder)
    new = {name: c.encode() if isinstance(c, str) else c for name, c in contents.items()}
    on_disk = {n: _hash((folder / n).read_bytes()) for n in new if (folder / n).is_file()}
    if edited := [n for n in on_disk if on_disk[n] not in (written.get(n), _hash(new[n]))]:
        archive(folder, [folder / name for name in edited])
    for path in outdated:
        name = path.relative_to(folder).as_posix()
        if name not in new and path.is_file() and _hash(path.read_bytes()) == written.pop(name, ""):
            path.unlink()
    for name, content in new.items():
        storage.write_whole(folder / name, content)
    storage.write_whole(
        folder / LEDGER, json.dumps(written | {n: _hash(c) for n, c in new.items()})
    )


def replace_all(
    folder: Path, contents: Mapping[str, bytes], names: Iterable[str], unstable: Collection[str]
) -> Path | None:
    """Replace the files with these `names` as one set, and give the folder that keeps the old set.

    That is not kept if it is the same, but for `unstable` files, whose bytes differ every time.
    """
    old = {name: (folder / name).read_bytes() for name in names if (folder / name).is_file()}
    archive = None
    if any(n not in contents or (n not in unstable and old[n] != contents[n]) for n in old):
        archive = new_archive(folder)
        for name, content in old.items():
            storage.write_whole(archive / name, content)
    for name, content in contents.items():
        storage.write_whole(folder / name, content)
    for name in old.keys() - contents.keys():
        (folder / name).unlink()
    return archive


def _read_ledger(folder: Path) -> dict[str, str]:
    try:
        return dict(json.loads((folder / LEDGER).read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
