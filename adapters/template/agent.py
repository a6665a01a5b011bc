#!/usr/bin/env python3
"""A stand-in for a coding agent, with no model. It speaks lines of JSON.

It repeats its prompt. Before that, `write PATH` anywhere in the prompt makes it ask to write
that file, and `sleep SECONDS` makes it take that long.

    in:   prompt {text}, decision {allow, reason}, abort
    out:  ready {version, session}, tool {id, path}, tool_done {id, failed, output},
          usage {input, output}, done {text}, aborted, error {message}
"""

import json
import os
import queue
import re
import sys
import threading
import uuid
from pathlib import Path
from typing import Any

inbox: "queue.Queue[dict[str, Any]]" = queue.Queue()


class Aborted(Exception):
    """The turn is to end now."""


def send(kind: str, **fields: object) -> None:
    print(json.dumps({"type": kind, **fields}), flush=True)


def listen() -> None:
    for line in sys.stdin:
        inbox.put(json.loads(line))
    os._exit(0)


def receive(seconds: float | None = None) -> dict[str, Any]:
    try:
        message = inbox.get(timeout=seconds)
    except queue.Empty:
        return {}
    if message["type"] == "abort":
        raise Aborted
    return message


def write(path: str) -> str:
    call = uuid.uuid4().hex
    send("tool", id=call, path=path)
    decision = receive()
    if decision["allow"]:
        Path(path).write_text("ok\n")
    output = f"Wrote {path}." if decision["allow"] else f"Refused: {decision['reason']}"
    send("tool_done", id=call, failed=not decision["allow"], output=output)
    return output


def take_turn(prompt: str) -> str:
    lines = [f"You said: {prompt}"]
    for verb, argument in re.findall(r"\b(write|sleep) (\S+)", prompt):
        if verb == "write":
            lines.append(write(argument))
        else:
            receive(float(argument))
    send("usage", input=len(prompt.split()), output=len(" ".join(lines).split()))
    return "\n".join(lines)


def main() -> None:
    threading.Thread(target=listen, daemon=True).start()
    resumed = sys.argv[2] if sys.argv[1:2] == ["--resume"] else None
    send("ready", version="1.0.0", session=resumed or uuid.uuid4().hex)
    while True:
        message = inbox.get()
        if message["type"] != "prompt":
            continue
        try:
            send("done", text=take_turn(message["text"]))
        except Aborted:
            send("aborted")
        except (OSError, ValueError) as error:
            send("error", message=str(error))


if __name__ == "__main__":
    main()
