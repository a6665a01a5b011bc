"""Packs a wheel's binary as npm packages and an archive. `package` calls it."""

import argparse
import io
import json
import os
import tarfile
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomllib

ROOT = Path(__file__).parent.parent
CARGO = tomllib.loads((ROOT / "Cargo.toml").read_text("utf-8"))
NAME: str = CARGO["package"]["name"]
VERSION: str = CARGO["package"]["version"]
SUMMARY: str = CARGO["package"]["description"]
LICENSE: str = CARGO["workspace"]["package"]["license"]
# GitHub names the repository that a workflow runs in.
REPOSITORY = os.environ.get("GITHUB_REPOSITORY")
# The date that npm itself gives the files of a package.
FIXED_TIME = 499162500

Json = dict[str, Any]


@dataclass(frozen=True)
class Platform:
    os: str
    cpu: str


@dataclass(frozen=True)
class File:
    content: bytes
    mode: int = 0o644


PLATFORMS = {
    "x86_64-unknown-linux-gnu": Platform("linux", "x64"),
    "aarch64-unknown-linux-gnu": Platform("linux", "arm64"),
    "x86_64-apple-darwin": Platform("darwin", "x64"),
    "aarch64-apple-darwin": Platform("darwin", "arm64"),
    "x86_64-pc-windows-msvc": Platform("win32", "x64"),
}
DOCUMENTS = {
    name: File((ROOT / name).read_bytes()) for name in ("README.md", "LICENSE")
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", type=Path)
    parser.add_argument("target", choices=PLATFORMS)
    arguments = parser.parse_args()
    target, output = arguments.target, arguments.wheel.parent
    platform = PLATFORMS[target]
    program = f"{NAME}.exe" if platform.os == "win32" else NAME
    binary = read_binary(arguments.wheel, program)

    server = registry_entry()
    (output / "server.json").write_bytes(as_json(server).content)
    write_npm_launcher(output, server["name"])
    write_npm_binary(output, platform, {program: binary})
    folder = f"{NAME}-{target}"
    write_tar(output / f"{folder}.tar.gz", folder, {program: binary, **DOCUMENTS})
    print(*sorted(output.iterdir()), sep="\n")


def registry_entry() -> Json:
    server: Json = json.loads((ROOT / "server.json").read_bytes())
    for part in (server, *server["packages"]):
        part["version"] = VERSION
    if REPOSITORY:
        server["name"] = server["name"].replace("OWNER", REPOSITORY.split("/")[0])
        url = f"https://github.com/{REPOSITORY}"
        server["repository"] = {"url": url, "source": "github"}
    return server


def read_binary(wheel: Path, program: str) -> File:
    with zipfile.ZipFile(wheel) as archive:
        (name,) = (it for it in archive.namelist() if it.endswith(f"/{program}"))
        return File(archive.read(name), 0o755)


def write_npm_launcher(output: Path, server_name: str) -> None:
    manifest = {
        "name": NAME,
        "mcpName": server_name,
        "bin": {NAME: "launcher.mjs"},
        "engines": {"node": ">=18"},
        "optionalDependencies": {npm_name(it): VERSION for it in PLATFORMS.values()},
    }
    launcher = File((ROOT / "dist/npm/launcher.mjs").read_bytes(), 0o755)
    write_npm(output, manifest, {"launcher.mjs": launcher, **DOCUMENTS})


def write_npm_binary(output: Path, platform: Platform, files: dict[str, File]) -> None:
    manifest = {
        "name": npm_name(platform),
        "os": [platform.os],
        "cpu": [platform.cpu],
        **({"libc": ["glibc"]} if platform.os == "linux" else {}),
        "preferUnplugged": True,
    }
    write_npm(output, manifest, {**files, "LICENSE": DOCUMENTS["LICENSE"]})


def write_npm(output: Path, manifest: Json, files: dict[str, File]) -> None:
    manifest = manifest | {
        "version": VERSION,
        "description": SUMMARY,
        "license": LICENSE,
    }
    if REPOSITORY:
        manifest["repository"] = f"github:{REPOSITORY}"
    path = output / f"{manifest['name']}-{VERSION}.tgz"
    write_tar(path, "package", {"package.json": as_json(manifest), **files})


def write_tar(path: Path, folder: str, files: dict[str, File]) -> None:
    with tarfile.open(path, "w:gz", compresslevel=6) as archive:
        for name, file in files.items():
            entry = tarfile.TarInfo(f"{folder}/{name}")
            entry.size, entry.mode, entry.mtime = (
                len(file.content),
                file.mode,
                FIXED_TIME,
            )
            archive.addfile(entry, io.BytesIO(file.content))


def npm_name(platform: Platform) -> str:
    return f"{NAME}-{platform.os}-{platform.cpu}"


def as_json(value: Json) -> File:
    return File(f"{json.dumps(value, indent=2)}\n".encode())


if __name__ == "__main__":
    main()
