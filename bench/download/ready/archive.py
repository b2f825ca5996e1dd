"""Unpacking an archive of one file for each slide."""

import logging
import shutil
import tarfile
from pathlib import Path

from bench.download.remote import is_safe
from milzoo.errors import InputError

log = logging.getLogger(__name__)


def unpack(archive: Path, suffix: str, into: Path) -> None:
    """Write the plain files that end in `suffix` directly into `into`.

    The archive's folders, links and permissions are never used, so nothing can land elsewhere.
    """
    log.info("Unpacking %s.", archive.name)
    into.mkdir(parents=True)
    try:
        with tarfile.open(archive, "r|gz") as members:
            for member in members:
                name = member.name.rpartition("/")[2]
                wanted = member.isfile() and name.endswith(suffix) and is_safe(name)
                if wanted and (content := members.extractfile(member)):
                    with (into / name).open("xb") as out:
                        shutil.copyfileobj(content, out)
    except FileExistsError:
        raise InputError(f"{archive} holds two files named {name}.") from None
    except tarfile.TarError as error:
        raise InputError(f"{archive} cannot be unpacked: {error}.") from error
    if not any(into.iterdir()):
        raise InputError(f"{archive} holds no {suffix} files.")
