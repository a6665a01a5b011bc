"""Packs one binary as a wheel, npm packages and an archive. `package` calls it."""

import argparse
import base64
import hashlib
import io
import json
import os
import re
import stat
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
# The oldest that installers know for every processor here.
OLDEST_GLIBC_MINOR = 17
# The date that npm itself gives the files of a package.
FIXED_TIME = 499162500

Json = dict[str, Any]


@dataclass(frozen=True)
class Platform:
    os: str
    cpu: str
    wheel_tag: str


@dataclass(frozen=True)
class File:
    content: bytes
    mode: int = 0o644


PLATFORMS = {
    "x86_64-unknown-linux-gnu": Platform("linux", "x64", "manylinux_2_{}_x86_64"),
    "aarch64-unknown-linux-gnu": Platform("linux", "arm64", "manylinux_2_{}_aarch64"),
    "x86_64-apple-darwin": Platform("darwin", "x64", "macosx_11_0_x86_64"),
    "aarch64-apple-darwin": Platform("darwin", "arm64", "macosx_11_0_arm64"),
    "x86_64-pc-windows-msvc": Platform("win32", "x64", "win_amd64"),
}
DOCUMENTS = {
    name: File((ROOT / name).read_bytes()) for name in ("README.md", "LICENSE")
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("target", choices=PLATFORMS)
    parser.add_argument("output", type=Path)
    arguments = parser.parse_args()
    target, output = arguments.target, arguments.output
    if not arguments.binary.is_file():
        parser.error(f"{arguments.binary} is not a file; name a built {NAME}")
    platform, binary = PLATFORMS[target], File(arguments.binary.read_bytes(), 0o755)
    program = f"{NAME}.exe" if platform.os == "win32" else NAME

    output.mkdir(parents=True, exist_ok=True)
    for older in output.glob("coder?mcp?bridge-*"):
        older.unlink()
    server = registry_entry()
    (output / "server.json").write_bytes(as_json(server).content)
    write_wheel(output, platform, program, binary, server["name"])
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


def write_wheel(
    output: Path, platform: Platform, program: str, binary: File, server_name: str
) -> None:
    # The tag says what this binary really asks of glibc.
    minors = map(int, re.findall(rb"\0GLIBC_2\.(\d+)", binary.content))
    tag = "py3-none-" + platform.wheel_tag.format(max([OLDEST_GLIBC_MINOR, *minors]))
    # Python spells 2.1.0-rc.1 without the hyphen.
    version = VERSION.replace("-", "")
    stem = f"{NAME.replace('-', '_')}-{version}"
    metadata = (
        f"Metadata-Version: 2.4\nName: {NAME}\nVersion: {version}\nSummary: {SUMMARY}\n"
        f"License-Expression: {LICENSE}\nLicense-File: LICENSE\n"
        "Description-Content-Type: text/markdown\n\n"
        # The MCP registry looks for this.
        f"<!-- mcp-name: {server_name} -->\n"
    )
    wheel = (
        f"Wheel-Version: 1.0\nGenerator: {NAME}\nRoot-Is-Purelib: false\nTag: {tag}\n"
    )
    info = f"{stem}.dist-info"
    files = {
        f"{stem}.data/scripts/{program}": binary,
        f"{info}/METADATA": File(metadata.encode() + DOCUMENTS["README.md"].content),
        f"{info}/WHEEL": File(wheel.encode()),
        f"{info}/licenses/LICENSE": DOCUMENTS["LICENSE"],
    }
    rows = [f"{name},{digest(it)},{len(it.content)}\n" for name, it in files.items()]
    files[f"{info}/RECORD"] = File("".join([*rows, f"{info}/RECORD,,\n"]).encode())
    with zipfile.ZipFile(output / f"{stem}-{tag}.whl", "w") as archive:
        for name, file in files.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = (stat.S_IFREG | file.mode) << 16
            archive.writestr(entry, file.content, zipfile.ZIP_DEFLATED)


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


def digest(file: File) -> str:
    hashed = hashlib.sha256(file.content).digest()
    return "sha256=" + base64.urlsafe_b64encode(hashed).decode().rstrip("=")


if __name__ == "__main__":
    main()
