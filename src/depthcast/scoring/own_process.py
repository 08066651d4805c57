"""A user's function runs in a process of its own, which is sent an episode's inputs and cannot read the captures."""

import os
import pickle
import queue
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import IO, Any

from depthcast.geometry.camera import Camera
from depthcast.geometry.frame import Frame
from depthcast.scoring.answers import Answer, checked_answers
from depthcast.scoring.confinement import confine, watching_opens
from depthcast.scoring.entry_points import EntryPoint, users_traceback
from depthcast.support.errors import DepthcastError, InputError

_START = f"import sys; sys.path[:] = sys.argv[1:]; del sys.argv[1:]; import {__name__} as own; own.serve()"
_processes: dict[str, "OwnProcess"] = {}
_loaded = cache(EntryPoint.load)


@dataclass
class Reply:
    answers: list[Answer] = field(default_factory=list)
    seconds: float = 0.0  # of the call alone
    failure: str = ""
    traceback: str = ""
    read: list[Path] = field(default_factory=list)  # what Python opened to read, but for the process's own output
    leak: Path | None = None  # a barred file that it tried to open
    confined: bool = False  # whether the system kept it from the barred files, and not only Python's audit
    first: bool = False  # whether this was its process's first call


@dataclass(frozen=True)
class Setup:
    entry: EntryPoint
    run_id: str  # a worker may outlive an edit of the function, so each command starts it anew
    barred: frozenset[Path]
    environment: Mapping[str, str] = field(default_factory=dict)


class OwnProcess:
    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        # A file made later in a folder above a barred one cannot be read, and the temporary folder may be such.
        self._scratch = tempfile.TemporaryDirectory(prefix="depthcast-", ignore_cleanup_errors=True)
        environment = os.environ | dict(setup.environment) | {"TMPDIR": self._scratch.name}
        command = [sys.executable, "-c", _START, *sys.path]
        self.popen: Any = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)
        _send((setup, self._scratch.name), self.popen.stdin)

    def call(self, frames: Sequence[Frame], cameras: Sequence[Camera], options: Mapping[str, Any]) -> Reply:
        try:
            _send((list(frames), list(cameras), options), self.popen.stdin)
            return pickle.load(self.popen.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            return Reply(failure=f"Its process ended with the code {self.popen.wait()}, perhaps for want of memory.")

    def close(self) -> None:
        with suppress(OSError):
            self.popen.stdin.close()
        self.popen.wait()
        self.popen.stdout.close()
        self._scratch.cleanup()


def own_process(name: str, setup: Setup) -> OwnProcess:
    """It is kept from one episode to the next, so that a model is loaded once."""
    for other, process in list(_processes.items()):
        spent = process.setup.run_id != setup.run_id or process.popen.poll() is not None
        if spent or (other == name and process.setup != setup):
            _processes.pop(other).close()
    if name not in _processes:
        _processes[name] = OwnProcess(setup)
    return _processes[name]


@contextmanager
def own_processes() -> Iterator[None]:
    """Those that this process starts end with the block. A worker's end with the worker, or at its next command."""
    try:
        yield
    finally:
        while _processes:
            _processes.popitem()[1].close()


def _send(message: object, pipe: Any) -> None:
    pickle.dump(message, pipe, protocol=5)  # which keeps arrays read-only
    pipe.flush()


def serve() -> None:
    """The other end of `OwnProcess`."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the command gets Ctrl-C too, and ends this process
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what the function prints must not get among the replies
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    with suppress(OSError):  # for breakpoint()
        sys.stdin = Path("CONIN$" if sys.platform == "win32" else "/dev/tty").open()  # noqa: SIM115
    setup, scratch = pickle.load(requests)
    homes = [*map(Path, (sys.prefix, scratch, *sys.path)), Path.cwd(), Path.home(), setup.entry.folder]
    confined = confine(setup.barred, [path.resolve() for path in homes])
    waiting: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_receive, args=(requests, waiting, scratch), daemon=True).start()
    written: set[Path] = set()
    first = True
    with suppress(BrokenPipeError):
        while True:
            with watching_opens() as opened:
                reply = _answer(setup.entry, *waiting.get())
            written |= {path for path, wrote in opened.items() if wrote}
            reply.read = [path for path in opened.keys() - written if Path(scratch).resolve() not in path.parents]
            reply.leak = next((path for path in opened if not setup.barred.isdisjoint((path, *path.parents))), None)
            reply.confined, reply.first, first = confined, first, False
            sys.stdout.flush()
            _send(reply, replies)


def _receive(requests: IO[bytes], waiting: "queue.SimpleQueue[Any]", scratch: str) -> None:
    """Ends the process with the command that started it, even one that was killed."""
    with suppress(EOFError, pickle.UnpicklingError):
        while True:
            waiting.put(pickle.load(requests))
    shutil.rmtree(scratch, ignore_errors=True)
    os._exit(0)


def _answer(entry: EntryPoint, frames: list[Frame], cameras: list[Camera], options: Mapping[str, Any]) -> Reply:
    try:
        function, start = _loaded(entry), time.perf_counter()
        answers = checked_answers(function(frames, cameras, **options), cameras)
        return Reply(answers, time.perf_counter() - start)
    except (Exception, SystemExit) as error:  # a user's function may raise anything
        cause = str(error) if isinstance(error, DepthcastError) else f"{type(error).__name__}: {error}"
        return Reply(failure=cause, traceback=users_traceback(error))


class OwnFailure(InputError):
    """What a user's function raised, with its traceback."""

    def __init__(self, reply: Reply) -> None:
        super().__init__(reply.failure)
        self.traceback = reply.traceback
