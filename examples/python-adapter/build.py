#!/usr/bin/env python3
"""Builds backend.py and adapter.toml into a component. Needs componentize-py on PATH."""

import argparse
import subprocess
from pathlib import Path

HERE = Path(__file__).resolve().parent
MANIFEST_SECTION = b"coder-mcp-bridge:manifest"


def sized(content: bytes) -> bytes:
    """The content after its length, which WebAssembly writes seven bits to a byte."""
    length, prefix = len(content), bytearray()
    while length >= 0x80:
        prefix.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*prefix, length]) + content


def build(wit: Path, output: Path) -> None:
    world = ["--wit-path", str(wit), "--world", "adapter"]
    app = ["backend", "--python-path", str(HERE), "--output", str(output)]
    subprocess.run(["componentize-py", *world, "componentize", *app], check=True)
    manifest = (HERE / "adapter.toml").read_bytes()
    with output.open("ab") as component:
        # A custom section has the id 0, and may follow all the others.
        component.write(b"\0" + sized(sized(MANIFEST_SECTION) + manifest))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="the .wasm file to write")
    parser.add_argument(
        "--wit", type=Path, default=HERE / "../../wit", help="the folder of adapter.wit"
    )
    arguments = parser.parse_args()
    build(arguments.wit, arguments.output)
