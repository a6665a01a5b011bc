#!/usr/bin/env python3
"""What must hold on every system, tried on a built bridge with the agent in agent/.

check.py [--wine] BRIDGE AGENT [TEST...]
"""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from typing import Any

WINE = "--wine" in sys.argv
BRIDGE, AGENT, *TESTS = (word for word in sys.argv[1:] if word != "--wine")
WINDOWS = WINE or sys.platform == "win32"
IGNORES_CASE = WINDOWS or sys.platform == "darwin"
# Under an emulator, a debug build takes minutes to compile an adapter.
LIMIT_SECONDS = 900
DYING_SECONDS = 20

Json = dict[str, Any]


def native(path: Path) -> str:
    """The path as the bridge knows it."""
    if not WINE:
        return str(path)
    drive = Path(os.environ["WINEPREFIX"], "drive_c").resolve()
    return "C:\\" + str(path.relative_to(drive)).replace("/", "\\")


def command(*words: str) -> list[str]:
    return [*(["wine"] if WINE else []), os.path.abspath(BRIDGE), *words]


class Bridge:
    """A server, spoken to one request at a time."""

    def __init__(self, environment: dict[str, str]) -> None:
        self.process = subprocess.Popen(
            command(), env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self.requests = 0
        client = {"name": "check", "version": "0"}
        self.ask(
            "initialize",
            protocolVersion="2025-06-18",
            capabilities={},
            clientInfo=client,
        )
        self.send(method="notifications/initialized")

    def send(self, **message: object) -> None:
        assert self.process.stdin
        line = json.dumps({"jsonrpc": "2.0", **message}, ensure_ascii=False)
        self.process.stdin.write(line.encode() + b"\r\n")
        self.process.stdin.flush()

    def ask(self, method: str, **params: object) -> Json:
        assert self.process.stdout
        self.requests += 1
        self.send(id=self.requests, method=method, params=params)
        for line in self.process.stdout:
            reply = json.loads(line.decode())
            if reply.get("id") == self.requests:
                return dict(reply["result"])
        raise AssertionError("the bridge has ended")

    def call(self, tool: str, **arguments: object) -> Json:
        result = self.ask("tools/call", name=tool, arguments=arguments)
        assert not result.get("isError"), result
        return dict(json.loads(result["content"][0]["text"]))

    def end_of(self, run: Json) -> Json:
        while not run.get("finishedAtMs"):
            run = self.call("agent-wait", runId=run["runId"], until="done")
        return run

    def result_of(self, run: Json) -> str:
        run = self.end_of(run)
        assert run["status"] == "completed", run
        return str(run["result"])

    def kill(self) -> None:
        with self.process:
            self.process.kill()


class Checks(unittest.TestCase):
    scratch: Path
    environment: dict[str, str]

    @classmethod
    def setUpClass(cls) -> None:
        parent = Path(os.environ["WINEPREFIX"], "drive_c") if WINE else None
        cls.scratch = Path(tempfile.mkdtemp(" é", dir=parent)).resolve()
        cls.addClassCleanup(shutil.rmtree, cls.scratch, ignore_errors=True)
        # Launchers as npm makes them: on Windows, one for each kind of shell.
        launchers = cls.scratch / "bin"
        launchers.mkdir()
        agent = shutil.copy(AGENT, launchers)
        (launchers / "pi").write_text(f'#!/bin/sh\nexec "{agent}" "$@"\n', "utf-8")
        (launchers / "pi").chmod(0o755)
        (launchers / "pi.cmd").write_text(f'@"%~dp0{Path(agent).name}" %*\r\n')
        home = native(cls.scratch)
        cls.environment = {
            **{name: it for name, it in os.environ.items() if "_MCP_" not in name},
            "PATH": f"{launchers}{os.pathsep}{os.environ['PATH']}",
            "WINEPATH": native(launchers),
            "HOME": str(cls.scratch),
            "USERPROFILE": home,
            "AGENT_MCP_STATE_DIR": native(cls.scratch / "state"),
            "AGENT_MCP_LEASE_DB": native(cls.scratch / "state" / "leases.sqlite"),
            "AGENT_MCP_DEFAULT_BACKEND": "pi",
            "AGENT_MCP_TIMEOUT": str(LIMIT_SECONDS),
        }

    def setUp(self) -> None:
        self.work = Path(tempfile.mkdtemp(prefix="Work", dir=self.scratch))
        self.listener = self.enterContext(socket.create_server(("127.0.0.1", 0)))
        self.listener.settimeout(LIMIT_SECONDS)
        self.leave = f"leave {self.listener.getsockname()[1]}"
        self.bridge = self.another_bridge()

    def another_bridge(self) -> Bridge:
        bridge = Bridge(self.environment)
        self.addCleanup(bridge.kill)
        return bridge

    def start(self, *lines: str, on: Bridge | None = None, **more: object) -> Json:
        arguments = {"prompt": "\n".join(lines), "cwd": native(self.work), **more}
        return (on or self.bridge).call("agent-start", **arguments)

    def orphan(self) -> socket.socket:
        return self.enterContext(self.listener.accept()[0])

    def assert_dead(self, orphan: socket.socket) -> None:
        orphan.settimeout(DYING_SECONDS)
        try:
            self.assertEqual(orphan.recv(1), b"")
        except ConnectionResetError:
            pass

    def verdicts(self, paths: list[str], resources: object) -> list[str]:
        run = self.start(*(f"write {path}" for path in paths), resources=resources)
        lines = self.bridge.result_of(run).splitlines()[-len(paths) :]
        return [line.split(":")[0] for line in lines]

    def test_text_and_file_names_are_utf8(self) -> None:
        text = "héllo 世界 🦀 \x1a"
        self.assertIn(text, self.bridge.result_of(self.start(text, "write 世界.txt")))
        self.assertEqual((self.work / "世界.txt").read_text(), "written")

    def test_what_a_run_leaves_ends_with_it(self) -> None:
        run = self.start(self.leave)
        self.bridge.result_of(run)
        self.assert_dead(self.orphan())

    def test_a_lease_passes_between_processes(self) -> None:
        holder, other = self.start(self.leave, "hold"), self.another_bridge()
        orphan = self.orphan()
        waiter = self.start("second", on=other)
        self.assertEqual(waiter["status"], "queued")
        other.call("agent-control", runId=holder["runId"], action="cancel")
        self.assertIn("second", other.result_of(waiter))
        self.assertEqual(self.bridge.end_of(holder)["status"], "cancelled")
        self.assert_dead(orphan)

    def test_a_killed_holder_loses_its_processes_and_its_lease(self) -> None:
        holder, other = self.start(self.leave, "hold"), self.another_bridge()
        orphan = self.orphan()
        waiter = self.start("second", on=other)
        self.assertEqual(waiter["status"], "queued")
        self.bridge.kill()
        self.assertIn("second", other.result_of(waiter))
        self.assert_dead(orphan)
        self.assertEqual(other.end_of(holder)["status"], "failed")

    def test_a_lease_holds_for_the_spellings_that_the_system_confuses(self) -> None:
        held, asked = (native(self.scratch / it) for it in ("Caf\xe9", "CAFE\u0301/a"))
        self.start(self.leave, "hold", resources=[{"key": held}])
        self.orphan()
        elsewhere = Path(tempfile.mkdtemp(dir=self.scratch))
        waiter = self.start("x", cwd=native(elsewhere), resources=[{"key": asked}])
        self.assertEqual(waiter["status"] == "queued", IGNORES_CASE, waiter)

    def test_the_policy_knows_the_spellings_of_a_path(self) -> None:
        (self.work / "specs").mkdir()
        work = native(self.work)
        folded = "denied" if IGNORES_CASE else "failed"
        expected = {
            "a": "written",
            "../a": "denied",
            "specs/a": "denied",
            "SPECS/a": folded,
            "LATER/a": folded,
            f"{work.swapcase()}/b": "written" if IGNORES_CASE else "denied",
        }
        if WINDOWS:
            expected |= {
                work.replace("\\", "/") + "/c": "written",
                f"{work}\\specs\\..\\d": "written",
                f"{work.swapcase()}\\specs\\a": "denied",
                "specs.\\a": "denied",
                "later.\\a": "denied",
                f"Q{work[1:]}\\a": "denied",
                "\\a": "denied",
            }
        shared = [
            {"key": native(self.work / name), "mode": "shared"}
            for name in ("specs", "later")
        ]
        found = self.verdicts(list(expected), resources=shared)
        self.assertEqual(dict(zip(expected, found)), expected)

    def test_a_check_is_a_line_for_the_systems_shell(self) -> None:
        line = 'echo one> "a b.txt" && echo two 1>&2 && exit 3'
        run = self.bridge.end_of(self.start("x", check=line))
        self.assertEqual((self.work / "a b.txt").read_text().strip(), "one")
        self.assertEqual(
            (run["check"]["exitCode"], run["check"]["output"].strip()), (3, "two")
        )

    def test_a_detached_run_outlives_its_starter(self) -> None:
        prompt = f"{self.leave}\nhold"
        words = command("run", "--detach", "--json", "--cwd", native(self.work), prompt)
        # This waits for every copy of its output to close.
        printed = subprocess.check_output(
            words, env=self.environment, stdin=subprocess.DEVNULL, timeout=LIMIT_SECONDS
        )
        run, orphan = json.loads(printed), self.orphan()
        self.bridge.call("agent-control", runId=run["runId"], action="cancel")
        self.assertEqual(self.bridge.end_of(run)["status"], "cancelled")
        self.assert_dead(orphan)


if __name__ == "__main__":
    unittest.main(argv=[sys.argv[0], "--verbose", *TESTS])
