"""The Nanonis TCP interface, through the maker's client and through bytes laid out here."""

import json
import math
import signal
import socket
import struct
import subprocess
import sys
import threading
import time
from contextlib import ExitStack

import nanonispy2
import numpy as np
import pytest
from nanonis_spm import Nanonis

from probegym.envs.stm.tcp import server as servers
from probegym.envs.stm.tcp.server import NanonisServer
from probegym.kernels.stm.scanning import Loop, closed_loop
from probegym.physics.errors import InputError
from probegym.physics.stm.nanonis import read_measurement


class Client:
    """The maker's client, whose calls give their values and fail the test on an error."""

    def __init__(self, server, port=0):
        self.socket = socket.create_connection(("127.0.0.1", server.ports[port]), 60)
        self.raw, self.server = Nanonis(self.socket), server

    def __getattr__(self, name):
        def call(*arguments):
            error, _, values = getattr(self.raw, name)(*arguments)
            assert not error
            return values

        return call

    def exchange(self, message):
        self.socket.sendall(message)
        with self.socket.makefile("rb") as file:
            header = file.read(40)
            return header, file.read(int.from_bytes(header[32:36]))

    def frame(self, line_time_s, lines=16, channels=(0, 14)):
        self.Scan_FrameSet(0, 0, 8e-9, 8e-9, 0)
        self.Scan_BufferSet(list(channels), 16, lines)
        self.Scan_SpeedSet(0, 0, line_time_s, line_time_s, 2, 1)

    def rows(self):
        return self.Scan_FrameDataGrab(14, 1)[4].any(1)


def message(name, body=b"", size=None, wanted=1):
    size = len(body) if size is None else size
    return name.encode().ljust(32, b"\0") + struct.pack(">IHH", size, wanted, 0) + body


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def near(expected, rel=1e-6):
    return pytest.approx(expected, rel=rel, abs=0)


@pytest.fixture
def serve(tmp_path):
    with ExitStack() as stack:

        def serve(scenario="P1", time_scale=100):
            server = NanonisServer(
                scenario, 3, time_scale=time_scale, out=tmp_path / "out", ports=(0, 0)
            )
            client = Client(stack.enter_context(server))
            stack.callback(client.socket.close)
            return client

        yield serve


def test_the_makers_client_scans(serve):
    stm = serve()
    stm.Scan_FrameSet(10e-9, -5e-9, 20e-9, 10e-9, 30)
    stm.Scan_BufferSet([0, 14, 24], 30, 16)
    stm.Scan_SpeedSet(1e-7, 1e-7, 0, 0, 1, 1)
    stm.Scan_PropsSet(2, 2, 1, "gold_", "first\nsecond", [], 0)
    assert stm.Scan_FrameGet() == near([10e-9, -5e-9, 20e-9, 10e-9, 30])
    assert stm.Scan_BufferGet()[2:] == [32, 16]
    assert stm.Scan_SpeedGet() == near([1e-7, 1e-7, 0.2, 0.2, 0, 1])
    stm.Scan_Action(0, 1)
    timed_out, _, path = stm.Scan_WaitEndOfScan(-1)
    assert (timed_out, stm.Scan_StatusGet()) == (0, [0])
    _, name, *_, z, up = stm.Scan_FrameDataGrab(14, 0)
    assert (name, z.shape, up) == ("Z (m)", (16, 32), 1)
    assert 1e-12 < z.std() < 1e-9
    assert np.median(stm.Scan_FrameDataGrab(0, 1)[4]) == near(50e-12, 0.05)
    saved = nanonispy2.read.Scan(path)
    assert path.endswith("gold_001.sxm")
    assert (saved.signals["Z"]["backward"][::-1, ::-1] == z).all()
    assert saved.signals["bias"]["forward"] == near(0.1)
    assert saved.header["comment"].startswith("Unjudged")
    assert saved.header["comment"].endswith("first\nsecond")


def test_the_makers_client_takes_a_spectrum(serve, tmp_path):
    stm = serve()
    stm.Bias_Set(0.2)
    stm.ZCtrl_SetpntSet(100e-12)
    assert stm.Bias_Get() + stm.Current_Get() == near([0.2, 100e-12], 1e-4)
    stm.BiasSpectr_Open()
    stm.BiasSpectr_LimitsSet(-0.2, 0.2)
    stm.BiasSpectr_PropsSet(1, 2, 1, 41, 0, 1, 2)
    stm.BiasSpectr_TimingSet(0.1, 0, 0.1, 1, 2e-3, 3e-3, 0.1, 0.1)
    stm.BiasSpectr_ChsSet([0])
    _, _, names, _, _, table, _, numbers = stm.BiasSpectr_Start(1, "iv")
    assert names == ["Bias calc (V)", "Current (A)", "Current [bwd] (A)"]
    np.testing.assert_allclose(table[0], np.linspace(-0.2, 0.2, 41), atol=1e-7)
    assert table[1, -1] == near(100e-12, 0.3)
    assert np.corrcoef(table[0], table[1])[0, 1] > 0.95
    *_, parameters, _, _, fixed = stm.BiasSpectr_PropsGet()
    named = dict(zip(fixed + parameters, np.ravel(numbers), strict=True))
    assert [named["Sweep End"], named["Integration time (s)"]] == near([0.2, 3e-3])
    saved = nanonispy2.read.Spec(str(tmp_path / "out/iv00001.dat"))
    singles = [saved.signals[f"Current [0000{turn}] (A)"] for turn in (1, 2)]
    np.testing.assert_allclose(np.mean(singles, 0), table[1], rtol=1e-6)
    assert saved.header["Comment01"].startswith("Unjudged")
    stm.ZSpectr_RangeSet(0, 1e-10)
    stm.ZSpectr_PropsSet(2, 20, 1, 2, 2, 2)
    z, current = stm.ZSpectr_Start(1, "")[5][:2]
    assert -np.polyfit(1e9 * z, np.log(current), 1)[0] == near(2 * 5.123 * 2, 0.3)
    assert len(list((tmp_path / "out").iterdir())) == 1


def test_a_frame_grows_with_time_and_takes_new_settings(serve, tmp_path):
    stm = serve()
    stm.frame(3, 1024, (0, 14, 20, 24))
    stm.Scan_Action(0, 1)
    assert stm.Scan_WaitEndOfScan(1) == [1, 0, ""]
    assert "scan is running" in stm.raw.BiasSpectr_Start(1, "")[0]
    until(lambda: stm.rows().sum() >= 2)
    stm.Scan_Action(2, 0)
    before = stm.rows().sum()
    stm.ZCtrl_SetpntSet(200e-12)
    stm.Bias_Set(0.3)
    stm.LockIn_ModOnOffSet(1, 1)
    time.sleep(0.15)
    assert stm.rows().sum() == before
    stm.Scan_Action(3, 0)
    until(lambda: stm.rows().sum() >= before + 2)
    stm.Scan_Action(1, 0)
    done = stm.rows().sum()
    assert done < 1024
    assert stm.rows().tolist() == [False] * (1024 - done) + [True] * done
    stm.Scan_Save(1, -1)
    frame = read_measurement(tmp_path / "out/sim001.sxm")
    old, new = slice(-before, None), slice(-done, -before)
    assert np.isnan(frame.image("z")[:-done]).all()
    for name, first, second in (("current", 50e-12, 200e-12), ("bias", 0.1, 0.3)):
        assert [np.median(frame.image(name)[rows]) for rows in (old, new)] == near(
            [first, second], 0.05
        )
    assert not frame.image("didv")[old].any()
    assert frame.image("didv")[new].mean() == near(0.01 * 200e-12 / 0.3, 0.6)


def test_frames_follow_each_other_and_replace_no_file(serve, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/sim001.sxm").write_text("precious")
    stm = serve()
    stm.frame(0.5)
    stm.Scan_PropsSet(1, 1, 1, "", "", [], 0)
    stm.Scan_Action(0, 0)
    until((tmp_path / "out/sim003.sxm").exists)
    stm.Scan_BufferSet([], 32, 0)
    assert stm.Scan_FrameDataGrab(14, 1)[2:4] == [32, 32]
    stm.Scan_Action(1, 0)
    first, second = (read_measurement(tmp_path / f"out/sim00{n}.sxm") for n in (2, 3))
    assert (first.raster.direction, second.raster.direction) == ("down", "up")
    assert second.t_start_s - first.t_start_s == near(2 * 16 * 0.5)
    assert (tmp_path / "out/sim001.sxm").read_text() == "precious"


def test_a_move_takes_its_time_while_other_clients_are_served(serve):
    stm = serve(time_scale=20)
    other = Client(stm.server, 1)
    stm.FolMe_XYPosSet(0, 1e-9, 1)
    stm.FolMe_SpeedSet(1e-9, 1)
    began = time.monotonic()
    mover = threading.Thread(target=stm.FolMe_XYPosSet, args=(20e-9, 1e-9, 1))
    mover.start()
    until(lambda: other.FolMe_XYPosGet(0)[0] > 0)
    assert other.FolMe_XYPosGet(0)[0] < 19e-9
    assert "cannot interrupt" in other.raw.FolMe_Stop()[0]
    mover.join()
    assert 1 <= time.monotonic() - began < 5
    assert other.FolMe_XYPosGet(0) == near([20e-9, 1e-9])
    other.socket.close()


def test_the_sample_does_not_drift_while_the_server_computes(serve, monkeypatch):
    stm = serve(time_scale=1000)
    monkeypatch.setattr(servers.Microscope, "set_bias", lambda *_, **__: time.sleep(2) or {})
    stm.frame(1)
    stm.Bias_Set(0.1)
    stm.Scan_Action(0, 0)
    assert 100 <= read_measurement(stm.Scan_WaitEndOfScan(-1)[2]).t_start_s < 1900


def test_the_tip_is_held_withdrawn_and_brought_back(serve):
    stm = serve(time_scale=10)
    assert "Turn it off" in stm.raw.ZCtrl_ZPosSet(0)[0]
    stm.ZCtrl_OnOffSet(0)
    stm.ZCtrl_ZPosSet(z := stm.ZCtrl_ZPosGet()[0] + 0.3e-9)
    assert stm.ZCtrl_ZPosGet() == near([z], 1e-5)
    assert stm.Current_Get()[0] < 1e-12
    stm.ZCtrl_Withdraw(1, -1)
    stm.Motor_StartMove(4, 6, 0, 1)
    assert stm.ZCtrl_ZPosGet() == near([169.5e-9])
    assert "reach" in stm.raw.ZCtrl_OnOffSet(1)[0]
    stm.AutoApproach_OnOffSet(1)
    assert stm.AutoApproach_OnOffGet() + stm.ZCtrl_OnOffGet() == [1, 0]
    until(lambda: stm.AutoApproach_OnOffGet() == [0])
    assert stm.ZCtrl_OnOffGet() == [1]
    assert stm.Signals_ValGet(0, 1) == near([50e-12], 1e-3)
    stm.Current_GainSet(5, 0)
    assert "crashed" in stm.raw.ZCtrl_SetpntSet(1e-9)[0]


def test_flags_and_units_reach_the_instrument(serve, monkeypatch):
    stm, calls = serve("P5", 1000), []
    for name in ("pulse", "poke", "drift_comp", "pll", "lockin", "coarse_move"):
        monkeypatch.setattr(servers.Microscope, name, lambda _, **given: calls.append(given) or {})
    stm.Bias_Pulse(1, 0.05, 3, 2, 2)
    stm.Bias_Pulse(1, 0.05, 3, 1, 1)
    stm.TipShaper_PropsSet(0.1, 1, 0.5, -0.4e-9, 0.1, 0.1, 0.2, 1e-9, 0.1, 0.1, 1)
    stm.TipShaper_Start(1, -1)
    stm.Piezo_DriftCompSet(1, 1e-11, -2e-11, 1e-12, 10)
    stm.Piezo_DriftCompSet(2, 0, 0, 0, 10)
    stm.PLL_AmpCtrlSetpntSet(1, 1e-10)
    stm.PLL_OutOnOffSet(1, 1)
    stm.LockIn_ModAmpSet(1, 0.2)
    stm.Motor_StartMove(3, 7, 0, 1)
    assert [tuple(call.values()) for call in calls] == [
        (3, 50, False),
        (3.02, 50, True),
        (0.4, 0.5, 0.2),
        (True, 0.6, -1.2, -60),
        (False, 0, 0, 0),
        (False, 100),
        (True, None),
        (False, 200),
        ("Y-", 7),
    ]


def test_the_makers_client_understands_every_getter(serve):
    stm = serve("P5")
    # It cannot parse the replies that it documents for these two.
    for name in sorted(set(servers.COMMANDS) - {"Scan.PropsGet", "BiasSpectr.StatusGet"}):
        if name.endswith("Get"):
            arguments = {"Signals.ValGet": [14, 0], "Signals.ValsGet": [[0, 24], 0]}
            given = arguments.get(name, [1] * len(servers.COMMANDS[name].arguments))
            error, raw, values = getattr(stm.raw, name.replace(".", "_"))(*given)
            assert (error, raw[-8:], bool(values)) == ("", bytes(8), True), name
    assert stm.exchange(message("BiasSpectr.StatusGet"))[1] == bytes(12)
    assert stm.exchange(message("Scan.PropsGet"))[1].startswith(bytes(15) + b"\3sim")
    names = stm.Signals_NamesGet()[2]
    assert (len(names), names[14], names[24]) == (128, "Z (m)", "Bias (V)")
    assert stm.Current_GainsGet()[2][stm.Current_GainsGet()[3]] == "10^9"
    assert 25e3 < stm.PLL_CenterFreqGet(1)[0] < 35e3


def test_gains_are_refused_where_the_loop_would_ring_without_end(serve):
    def unstable(integral_nm_s):
        """Nyquist: the open loop's gain exceeds 1 where its phase has fallen to -180°."""
        closed = np.asarray(
            closed_loop(Loop(0.003, integral_nm_s), 11, np.geomspace(10, 1e4, 2000))
        )
        gain = closed / (1 - closed)
        return abs(gain[np.argmax(np.unwrap(np.angle(gain)) < -math.pi)]) > 1

    stm, verdicts = serve(), set()
    for integral in (20, 800, 900, 1000, 3000):
        error = stm.raw.ZCtrl_GainSet(3e-12, 0.003 / integral, 0)[0]
        verdicts.add(("unstable" in error, bool(unstable(integral))))
    assert verdicts == {(True, True), (False, False)}
    stm.ZCtrl_GainSet(3e-12, 1e-4, 0)
    stm.ZCtrl_GainSet(*stm.ZCtrl_GainGet()[:2], 6e-8)
    assert stm.ZCtrl_GainGet() == near([3e-12, 5e-5, 6e-8])


def test_bad_arguments_change_nothing(serve, tmp_path):
    def settings():
        names = "Bias_Get Scan_FrameGet Scan_BufferGet Scan_SpeedGet BiasSpectr_PropsGet"
        return [getattr(stm, name)() for name in [*names.split(), "TipShaper_PropsGet"]]

    stm = serve()
    before = settings()
    for name, arguments, cause in (
        ("Bias_Set", [11], "bias_v"),
        ("Bias_Set", [math.nan], "finite"),
        ("Scan_FrameSet", [0, 0, 1e-8, 1e-5, 0], "size_nm"),
        ("Scan_BufferSet", [[0], 64, 9999], "pixels"),
        ("Scan_BufferSet", [[5], 64, 64], "not connected"),
        ("Scan_SpeedSet", [0, 0, 1e-3, 1e-3, 1, 1], "line_time_s"),
        ("Scan_SpeedSet", [0, 0, 1, 0.5, 2, 2], "ratio"),
        ("Scan_Action", [9, 0], "0 to 6"),
        ("Scan_FrameDataGrab", [17, 1], "not recorded"),
        ("Scan_Save", [1, -1], "Nothing"),
        ("Scan_PropsSet", [0, 0, 0, "../up", "", [], 0], "save name"),
        ("BiasSpectr_Start", [1, str(tmp_path / "up")], "save name"),
        ("BiasSpectr_PropsSet", [1, 5, 2, 3, 0, 0, 0], "points"),
        ("TipShaper_PropsSet", [0, 1, 1, -1e-6, 0, 0, 0, 0, 0, 0, 1], "depth_nm"),
        ("FolMe_XYPosSet", [1e-5, 0, 1], "beyond"),
        ("PLL_FreqShiftGet", [1], "NeedModule"),
        ("LockIn_ModAmpGet", [2], "modulator 1"),
    ):
        error, _, values = getattr(stm.raw, name)(*arguments)
        assert cause in error, name
        assert not any(np.any(np.array(value, object)) for value in values), name
    assert settings() == before
    assert not list(tmp_path.iterdir())


def test_bad_messages_get_an_error_and_the_connection_lives_on(serve, monkeypatch):
    stm = serve()
    request = b"Bias.Set".ljust(32, b"\0") + bytes.fromhex("00000004 0001 0000 3e800000")
    assert stm.exchange(request) == (request[:32] + bytes.fromhex("00000008 00000000"), bytes(8))
    monkeypatch.setattr(servers, "STALL_S", 0.2)
    for sent, zeros, cause in (
        (message("Bias.Set", b"\0\0"), 0, "too short"),
        (message("Bias.Get", b"\0"), 4, "too long"),
        (message("Bias.Get")[:35], 4, "too short"),
        (message("Bias.Set", b"\0", size=4), 0, "too short"),
        (message("Bias.Get", bytes(200_000)), 4, "at most 65536"),
        (message("Bias.Get", size=2**32 - 1), 4, "at most 65536"),
        (message("Scan.BufferSet", b"\x7f" * 12), 0, "too short"),
        (message("BiasSpectr.Start", b"\xff" * 8), 20, "too short"),
        (message("Bias.set"), 0, "Did you mean Bias.Set?"),
        (message("Osci1T.Run"), 0, "NeedModule"),
    ):
        header, body = stm.exchange(sent)
        assert header[:32] == sent[:32]
        assert body[: zeros + 8] == bytes(zeros) + struct.pack(">Ii", 1, len(body) - zeros - 8)
        assert cause in body[zeros + 8 :].decode()
        assert stm.Bias_Get() == [0.25]
    stm.socket.sendall(message("Bias.Set", struct.pack(">f", 0.5), wanted=0))
    assert stm.Bias_Get() == [0.5]


def test_a_server_refuses_bad_settings_and_frees_its_ports(serve, tmp_path):
    stm = serve()
    assert {own.getsockname()[0] for own in stm.server._listeners} == {"127.0.0.1"}
    for settings, cause in (
        ({"ports": stm.server.ports}, "Cannot serve port"),
        ({"ports": 70_000}, "65535"),
        ({"ports": 0, "time_scale": math.nan}, "time scale"),
    ):
        with pytest.raises(InputError, match=cause):
            NanonisServer("P1", out=tmp_path, **settings)
    stm.frame(60, 1024)
    stm.Scan_Action(0, 0)
    stm.socket.sendall(message("Scan.WaitEndOfScan", struct.pack(">i", -1)))
    stm.server.close()
    with NanonisServer("P1", out=tmp_path, ports=stm.server.ports) as again:
        assert again.ports == stm.server.ports


def test_the_command_serves_until_ctrl_c(tmp_path):
    words = [sys.executable, "-m", "probegym", "stm", "serve-tcp", "--scenario=p1", "--port=0"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    # A test run in the background would hand down its deafness to Ctrl-C.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen([*words, "--json"], cwd=tmp_path, **pipes) as process:
        try:
            facts = json.loads(process.stdout.readline())
            with socket.create_connection((facts["host"], facts["ports"][0]), 60) as connection:
                assert Nanonis(connection).Bias_Get()[2] == near([0.1])
                process.send_signal(signal.SIGINT)
                assert process.wait(20) == 0
            assert facts["judged"] is False
            assert b"Traceback" not in process.stderr.read()
        finally:
            process.kill()
