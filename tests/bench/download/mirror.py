"""Git repositories in a folder, laid out as `--server` expects them."""

import io
import subprocess


def saved(write):
    write(file := io.BytesIO())
    return file.getvalue()


def git(repository, *arguments):
    who = ["-c", "user.name=Test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=no"]
    command = ["git", *who, "-C", repository, *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def commit(repository, files):
    """Write `files`, which maps paths to bytes, and give the new commit."""
    for name, content in files.items():
        (repository / name).parent.mkdir(parents=True, exist_ok=True)
        (repository / name).write_bytes(content)
    git(repository, "init")
    git(repository, "config", "uploadpack.allowFilter", "true")
    git(repository, "config", "uploadpack.allowAnySHA1InWant", "true")
    git(repository, "add", ".")
    git(repository, "commit", "-m", "Files")
    return git(repository, "rev-parse", "HEAD")
