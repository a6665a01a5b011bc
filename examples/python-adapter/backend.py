"""The adapter for shouter.py. componentize-py looks for `Connection` in this module."""

import json

from componentize_py_types import Err, Ok
from wit_world.exports import backend as wit
from wit_world.imports import commands, common, io, reports

Effects = list[wit.Effect]


class Connection(wit.Connection):
    """One agent process and its run. It does no I/O: the host performs its effects."""

    def __init__(self, environment: wit.Environment) -> None:
        self.environment = environment
        # The ids of the commands that are answered when the turn ends.
        self.prompt: int | None = None
        self.stops: list[int] = []

    def handle(self, now_ms: int, input: wit.Input) -> Effects:
        match input:
            case wit.Input_Command(command):
                return self.perform(command)
            case wit.Input_Frames(batch):
                return [effect for frame in batch.frames for effect in self.read(frame)]
            case _:
                # When the process exits, the host fails the open commands itself.
                return []

    def perform(self, command: commands.Command) -> Effects:
        match command.action:
            case commands.Action_Probe():
                probed = commands.Probed(version=None, capabilities="", extra="")
                return [reply(command.id, commands.Answer_Probed(probed))]
            case commands.Action_Open(request):
                if request.model is not None and command.run is not None:
                    warn(command.run, "shouter has no models, so `model` is ignored")
                return self.open(command.id, request)
            case commands.Action_Prompt(turn):
                self.prompt = command.id
                return [send({"type": "prompt", "text": turn.text})]
            case commands.Action_Stop() if self.prompt is not None:
                self.stops.append(command.id)
                return [send({"type": "abort"})]
            case commands.Action_Stop() | commands.Action_Release():
                # A run that is released may leave no command unanswered.
                ended = self.end_turn(commands.Ending_Stopped(), None)
                return [*ended, reply(command.id, commands.Answer_Done())]
            case _:
                unsupported = common.FailureCode_Unsupported()
                return [refuse(command.id, unsupported, "shouter cannot do that")]

    def open(self, command_id: int, request: commands.SessionRequest) -> Effects:
        if self.environment.program is None:
            unavailable = common.FailureCode_Unavailable()
            return [refuse(command_id, unavailable, "shouter is not installed")]
        process = io.Process(
            program=self.environment.program.path,
            arguments=[],
            cwd=request.cwd,
            variables=[],
            extra="",
        )
        opened = commands.Opened(
            thread_id=request.thread_id or f"shouter_{self.environment.nonce}",
            model=None,
            thought_level=None,
            priced=None,
            extra="",
        )
        return [
            wit.Effect_Spawn(process),
            reply(command_id, commands.Answer_Opened(opened)),
        ]

    def read(self, frame: io.Frame) -> Effects:
        if isinstance(frame, io.Frame_Oversized):
            return self.end_turn(commands.Ending_Failed("the answer is too long"), None)
        match parse(frame):
            case {"type": "answer", "text": str(text)}:
                # JSON can spell half a surrogate pair, and a WIT string cannot hold one.
                text = text.encode(errors="replace").decode()
                return self.end_turn(commands.Ending_Succeeded(), text)
            case {"type": "aborted"}:
                return self.end_turn(commands.Ending_Stopped(), None)
            case _:
                return []

    def end_turn(self, ending: commands.Ending, text: str | None) -> Effects:
        if self.prompt is None:
            return []
        outcome = commands.Outcome(ending, text, background=False, extra="")
        effects = [reply(self.prompt, commands.Answer_Outcome(outcome))]
        effects += [reply(stop, commands.Answer_Done()) for stop in self.stops]
        self.prompt, self.stops = None, []
        return effects


def parse(frame: io.Frame) -> object:
    """An agent can print anything, and an uncaught exception would fail the run."""
    try:
        return json.loads(frame.value) if isinstance(frame, io.Frame_Text) else None
    except (ValueError, RecursionError):
        return None


def warn(run: int, warning: str) -> None:
    """A note is performed among the call's effects: here, before the first."""
    reports.tell(0, reports.Note_Report((run, reports.Report_Warning(warning))))


def send(message: dict[str, str]) -> wit.Effect:
    return wit.Effect_WriteLine(json.dumps(message))


def reply(command_id: int, answer: commands.Answer) -> wit.Effect:
    return wit.Effect_Reply((command_id, Ok(answer)))


def refuse(command_id: int, code: common.FailureCode, message: str) -> wit.Effect:
    return wit.Effect_Reply((command_id, Err(common.Failure(code, message))))
