"""The sockets: any of several ports on loopback, and a thread for each client."""

import contextlib
import selectors
import socket
import threading
import time
from collections.abc import Callable, Sequence
from difflib import get_close_matches
from typing import Self

from probegym.envs.stm.tcp import commands, scan_commands, sweep_commands, wire
from probegym.envs.stm.tcp.controller import TICK_S, Controller, log
from probegym.envs.stm.tcp.folder import Folder
from probegym.physics.errors import InputError
from probegym.physics.files import PathLike
from probegym.physics.seeds import truth_stream
from probegym.physics.stm import scenario as scenarios
from probegym.physics.stm.microscope import Microscope
from probegym.physics.stm.state import State

HOST, PORTS = "127.0.0.1", (6501, 6502, 6503, 6504)
COMMANDS = commands.COMMANDS | scan_commands.COMMANDS | sweep_commands.COMMANDS
MAX_CLIENTS = 64
STALL_S = 2.0
"""A message that pauses for so long has ended."""
_AT_ONCE = ("Get", "Grab", "Stop", "StopMove", "WaitEndOfScan")
"""The endings of the commands that do not wait for the action under way."""


class NanonisServer:
    """A scenario's microscope behind the Nanonis TCP interface, on 127.0.0.1. It is unjudged.

    It serves from when it is made until `close`, or the end of a `with` block. Port 0 takes a free
    one; `ports` are those taken. The clock starts at the first command, and then runs `time_scale`
    times as fast as the wall's. Frames and spectra are saved in `out`.
    """

    def __init__(
        self,
        scenario: str = "P3",
        seed: int = 0,
        *,
        time_scale: float = 1.0,
        out: PathLike = "out/nanonis",
        ports: int | Sequence[int] = PORTS,
    ) -> None:
        if not 1e-3 <= time_scale <= 1e4:
            raise InputError(f"The time scale lies between 0.001 and 10,000; got {time_scale:g}.")
        world = scenarios.draw_world(scenarios.scenario(scenario), truth_stream(seed, "train"))
        self._label = f"Unjudged probegym simulation of stm/{world.scenario}, training seed {seed}"
        folder = Folder(out, self._label)
        self._controller = Controller(Microscope(State(world, seed)), folder, time_scale)
        self._listeners = _listen([ports] if isinstance(ports, int) else ports)
        self.ports: list[int] = [listener.getsockname()[1] for listener in self._listeners]
        self._clients: dict[socket.socket, threading.Thread] = {}
        self._closing, self._used = threading.Event(), False
        self._threads = [_thread(self._accept), _thread(self._tick)]

    def __str__(self) -> str:
        own = self._controller
        return (
            f"{self._label}: no budget, record or score.\n"
            f"Nanonis TCP on {HOST}, port {', '.join(map(str, self.ports))}, at "
            f"{own.clock.scale:g} times real time. Files go to {own.folder.path}."
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Drop the clients and free the ports."""
        self._closing.set()
        self._controller.close()
        for thread in self._threads:
            thread.join()
        for listener in self._listeners:
            listener.close()
        for client, thread in self._clients.items():
            with contextlib.suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)
            thread.join()

    def _accept(self) -> None:
        with selectors.DefaultSelector() as selector:
            for listener in self._listeners:
                selector.register(listener, selectors.EVENT_READ, listener)
            while not self._closing.is_set():
                for key, _ in selector.select(TICK_S / 4):
                    with contextlib.suppress(OSError):
                        self._admit(key.data.accept()[0])

    def _admit(self, client: socket.socket) -> None:
        self._clients = {own: thread for own, thread in self._clients.items() if thread.is_alive()}
        if len(self._clients) < MAX_CLIENTS:
            self._clients[client] = _thread(lambda: self._converse(client))
        else:
            log.warning("A client was turned away, as %d are connected.", MAX_CLIENTS)
            client.close()

    def _tick(self) -> None:
        """Let a scan end, and be saved, though no client asks."""
        while not self._closing.wait(TICK_S):
            if self._used:
                with contextlib.suppress(InputError), self._controller.turn():
                    pass

    def _converse(self, client: socket.socket) -> None:
        with client, contextlib.suppress(OSError):
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            client.settimeout(None)
            while client.recv(1, socket.MSG_PEEK):
                client.settimeout(STALL_S)
                name, wanted, body, fault = _request(client)
                client.settimeout(None)
                reply = self._answer(name, body, fault)
                if wanted:
                    client.sendall(reply)

    def _answer(self, raw_name: bytes, body: bytes, fault: str) -> bytes:
        name, own = raw_name.rstrip(b"\0").decode("latin-1"), self._controller
        if (command := COMMANDS.get(name)) is None:
            return wire.reply(raw_name, "", (), fault or _unknown(name))
        try:
            if fault:
                raise InputError(fault)
            arguments, self._used = wire.unpack(command.arguments, body), True
            with own.turn():
                if not name.endswith(_AT_ONCE):
                    own.queue()
                found = command.run(own, *arguments)
            values = [found] if len(command.results) == 1 else found or ()
            return wire.reply(raw_name, command.results, values)
        except (InputError, OSError) as error:
            fault = str(error)
        except Exception:
            log.exception("%s failed.", name)
            fault = "The simulator failed. The server's own output says how."
        return wire.reply(raw_name, command.results, (), fault)


def serve_tcp(
    scenario: str = "P3",
    seed: int = 0,
    *,
    time_scale: float = 1.0,
    out: PathLike = "out/nanonis",
    ports: int | Sequence[int] = PORTS,
    ready: Callable[[NanonisServer], object] = print,
) -> None:
    """Run a `NanonisServer`, which is unjudged, until Ctrl-C. `ready` gets it when it listens."""
    with (
        NanonisServer(scenario, seed, time_scale=time_scale, out=out, ports=ports) as server,
        contextlib.suppress(KeyboardInterrupt),
    ):
        ready(server)
        while True:
            time.sleep(1)


def _thread(work: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    return thread


def _listen(ports: Sequence[int]) -> list[socket.socket]:
    """All of them, or none."""
    if not ports or not all(0 <= port < 2**16 for port in ports):
        raise InputError(f"Give one or more ports from 0 to 65535; got {list(ports)}.")
    with contextlib.ExitStack() as opened:
        listeners = []
        for port in ports:
            try:
                listeners.append(opened.enter_context(socket.create_server((HOST, port))))
            except OSError as error:
                raise InputError(f"Cannot serve port {port}: {error}. Choose another.") from None
            listeners[-1].setblocking(False)
        opened.pop_all()
    return listeners


def _request(client: socket.socket) -> tuple[bytes, bool, bytes, str]:
    """A name, whether a reply is wanted, a body, and what is wrong with them. A faulty message is
    read to its end, so that the next is understood."""
    header, count = _receive(client, wire.HEADER.size)
    if count < wire.HEADER.size:
        return header[:32], True, b"", f"The message is too short: {count} bytes of a header's 40."
    name, size, wanted = wire.HEADER.unpack(header)
    body, count = _receive(client, size)
    if size > wire.MAX_BODY_BYTES:
        fault = f"The message is too long: a body has at most {wire.MAX_BODY_BYTES} bytes."
    else:
        fault = f"The message is too short: {count} bytes of its body's {size}." * (count < size)
    return name, bool(wanted), body, fault


def _receive(client: socket.socket, size: int) -> tuple[bytes, int]:
    """As much as a body may hold, and how many bytes came."""
    kept, count = bytearray(), 0
    with contextlib.suppress(TimeoutError):
        while count < size and (part := client.recv(min(size - count, wire.MAX_BODY_BYTES))):
            kept += part[: wire.MAX_BODY_BYTES - len(kept)]
            count += len(part)
    return bytes(kept), count


def _unknown(name: str) -> str:
    module = name.partition(".")[0]
    siblings = [own for own in COMMANDS if own.startswith(f"{module}.")]
    hint = "".join(f" Did you mean {own}?" for own in get_close_matches(name, COMMANDS, 1, 0.85))
    if not siblings:
        return f"NeedModule: the simulator has no module {module!r}.{hint}"
    return f"Unknown command {name!r}.{hint} That module has: {', '.join(siblings)}."
