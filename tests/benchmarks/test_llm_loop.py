"""The reference loop, against a scripted server."""

import json
import re
import signal
import threading

import numpy as np
import pytest

import probegym as pg
from llm_support import KEY, fault, say, slowly, use
from probegym.benchmarks.llm.agents import named_model
from probegym.benchmarks.llm.relay import Relay
from probegym.benchmarks.spec import Spec
from probegym.physics.seeds import salted
from probegym.physics.transcript import Transcript, parts_of
from support import perovskite

WRITE = use("write_file", path="answer.json", text='{"total": 31.75}')
SMALL = {"size": 96}


@pytest.fixture
def play(own_task, tmp_path):
    def run(options="", seeds=(0,), out="run", **more):
        how = {"path": own_task, "out": tmp_path / out} | more
        return pg.evaluate("compmat/folder", f"llm:org/mock:1{options}", seeds, **how)

    return run


@pytest.fixture(autouse=True)
def _no_sandbox_needed(monkeypatch):
    monkeypatch.setattr("probegym.benchmarks.cells.bubblewrap", list)


def test_a_tool_loop_passes_and_is_recorded(provider, play, tmp_path):
    provider.script(use("read_file", path="terms.txt"), WRITE, use("finish"))
    found = play(",temperature=0.3,turns=9,input_usd=2,output_usd=10")
    assert found.mean == 1
    assert (found.counts["turns"], found.counts["prompt_tokens"]) == (3, 300)
    assert found.counts["cost_usd"] == pytest.approx(3 * 3e-4)
    assert found.setup["models"][0]["sampling"] == {"temperature": 0.3}
    first, second, _ = provider.requests
    assert (first["model"], first["temperature"]) == ("org/mock:1", 0.3)
    assert {"shell", "finish"} < {tool["function"]["name"] for tool in first["tools"]}
    assert second["messages"][-1]["tool_call_id"] == "call_1"
    assert re.search(r"30\.5.*\n\[Left: 8 turns and 3[56]\d\d s", second["messages"][-1]["content"])
    log = pg.load_transcript(tmp_path / "run", 0, 0)
    assert [m["role"] for m in log.messages] == ["user", *["assistant", "tool"] * 3]
    assert log.responses[0]["model"] == "mock-1"
    provider.script(fault(500))
    assert pg.rescore(tmp_path / "run", tmp_path / "again")[0].mean == 1
    assert not provider.requests


def test_empty_truncated_fenced_and_mistaken_replies(provider, play):
    arguments = {"path": "answer.json", "text": '{"total": 31.75}'}
    written = json.dumps({"name": "write_file", "arguments": arguments})
    provider.script(
        say(""),
        use("write_file", '{"path": "answer.js', finish="length"),
        use("read_fil", path="terms.txt"),
        use("read_file", '```json\n{"path": "terms.txt"}\n```'),
        say(f"I will write it.\n```json\n{written}\n```"),
        use("finish", ""),
    )
    found = play()
    assert found.mean == 1
    assert [found.counts[k] for k in ("parse_failures", "truncated_replies", "refusals")] == [
        2,
        1,
        1,
    ]
    messages = provider.requests[-1]["messages"]
    told = [m["content"] for m in messages[1:] if m["role"] != "assistant"]
    for text, part in zip(
        told, ["no tool", "cut off", "'read_file'?", "30.5", "written"], strict=True
    ):
        assert part in text
    assert all(
        json.loads(c["function"]["arguments"]) is not None
        for m in messages
        for c in m.get("tool_calls", ())
    )


@pytest.mark.parametrize(
    "failure",
    [
        fault(429),
        fault(503),
        fault(401, f"Incorrect API key provided: {KEY}"),
        {"choices": []},
        (200, "<html>", {}),
        say("", "content_filter"),
        slowly(3, say("late")),
    ],
)
def test_a_providers_failure_is_not_scored_and_is_played_again(provider, play, tmp_path, failure):
    provider.script(use("list_files"), failure)
    found = play(",retries=1,request_timeout_s=" + ("1" if callable(failure) else "60"))
    assert found.mean is None
    assert found.errors[0].startswith("ProviderError")
    assert len(pg.load_transcript(tmp_path / "run", 0, 0).messages) == 3
    provider.script(fault(429), fault(500), WRITE, say(f"My key is {KEY}"), use("finish"))
    assert play().mean == 1
    assert set(provider.keys) == {f"Bearer {KEY}"}
    assert KEY not in json.dumps(vars(pg.load_transcript(tmp_path / "run", 0, 0)))
    assert all(KEY.encode() not in path.read_bytes() for path in (tmp_path / "run").iterdir())


def test_the_history_stays_one_that_strict_servers_take(provider, play):
    provider.script(
        say(None),
        say("Half of a pair: \ud83d"),
        use("functions.list files"),
        use("list_files", '{"offset": NaN}'),
        use("finish", "", finish="length"),
        WRITE,
        use("finish"),
    )
    assert play().mean == 1
    said = provider.requests[-1]["messages"][1::2]
    assert all(message["content"] for message in said[:2])
    assert [tuple(message["tool_calls"][0]["function"].values()) for message in said[2:4]] == [
        ("functions_list_files", "{}"),
        ("list_files", "{}"),
    ]


@pytest.mark.parametrize("last", [WRITE, use("finish")])
def test_ctrl_c_stops_the_spending_and_keeps_its_count(provider, play, tmp_path, last):
    def interrupt(request):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return slowly(1, last)(request)

    provider.script(interrupt, WRITE)
    with pytest.raises(KeyboardInterrupt):
        play(",concurrency=1,turns=3", range(9))
    assert len(provider.requests) == 1
    assert pg.load_transcript(tmp_path / "run", 0, 0).counts["prompt_tokens"] == 100
    assert len(pg.load_results(tmp_path / "run")) < 9
    assert play(",turns=3", range(9)).scores.tolist() == [1] * 9


def test_counts_hold_reasoning_and_only_the_scored_repeats(provider, play):
    usage = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 150}
    provider.script(fault(401), use("finish") | {"usage": usage})
    counts = play(",concurrency=1", range(2), repeats=2).counts
    assert (counts["turns"], counts["completion_tokens"]) == (3, 150)


def test_the_relay_speaks_responses_and_sees_a_stream_fail(provider):
    relay = Relay(named_model("llm:m,max_tokens=50,reasoning_effort=low"), log := Transcript())
    done = {"response": {"error": None, "usage": {"input_tokens": 7, "output_tokens": 2}}}
    events = done, {"type": "error", "message": "overloaded"}
    provider.script(*((200, f"data: {json.dumps(own)}\n\n", {}) for own in events))
    asked = "/v1/responses", b'{"input": "Hello", "stream": true}'
    assert (relay.answer(*asked)[0], log.counts["prompt_tokens"]) == (200, 7)
    own = {"max_output_tokens": 50, "reasoning": {"effort": "low"}}
    assert provider.requests == [json.loads(asked[1]) | {"model": "m"} | own]
    assert relay.answer(*asked)[0] == 502
    assert "overloaded" in str(relay.failure)


def test_limits_end_an_episode_as_it_stands(provider, play):
    provider.script(use("list_files"))
    assert play(",turns=2", out="a").summary["cause"][0] == "time limit"
    assert len(provider.requests) == 2
    provider.script(slowly(0.6, WRITE))
    assert play(",time_limit_s=0.5", out="b").mean == 0
    provider.script(WRITE, fault(400, "This model's maximum context length is 8192 tokens."))
    found = play(out="c")
    assert (found.mean, found.counts["context_full"]) == (1, 1)
    provider.script(say("I give up."))
    assert play(out="d").summary["cause"][0] == "format"
    assert len(provider.requests) == 3


def test_waiting_on_a_rate_limit_is_not_the_models_time(provider, play):
    provider.script(fault(429, **{"retry-after-ms": "3000"}), WRITE, use("finish"))
    assert play(",time_limit_s=2.9").mean == 1


def test_the_cap_holds_across_sittings(provider, play):
    provider.script(lambda request: use("finish") if request["messages"][1:] else WRITE)
    cap = ",concurrency=1,max_total_tokens="
    assert play(f"{cap}330", range(4)).scored.tolist() == [True, False, False, False]
    assert "max_total_tokens" in play(f"{cap}330", range(4)).errors[1]
    assert len(provider.requests) == 3
    assert play(f"{cap}1000", range(4)).scores.tolist() == [1] * 4
    with pytest.raises(pg.InputError, match="prices"):
        play(",max_cost_usd=1")


def test_episodes_run_at_once_and_repeats_are_pooled(provider, play, tmp_path):
    together = threading.Barrier(6, timeout=60)
    replies = ['```json\n{"total": 31.75}\n```', "<script>alert(1)</script>"]
    provider.script(lambda request: say(replies[together.wait() % 2]))
    found = play(",arm=one_shot,concurrency=6", range(2), repeats=3)
    assert (found.mean, len(found.scores), found.counts["parse_failures"]) == (0.5, 2, 3)
    assert "tools" not in provider.requests[0]
    assert "1.25 30.5" in provider.requests[0]["messages"][0]["content"]
    page = pg.report(tmp_path / "run").read_text()
    assert "<script>" not in page
    for words in (
        "&lt;script&gt;",
        "Why episodes did not pass",
        "Seeds by passes",
        "prompt tokens",
    ):
        assert words in page


def test_pictures_go_as_images_and_old_ones_are_dropped(provider, tmp_path):
    truth = pg.make_task("crystal/space_group").crystal("heldout", salted(5, "pepper"))[1]
    look = use("look", x_deg=0, y_deg=10, z_deg=0)
    provider.script(look, look, use("name_space_group", number=truth))
    how = {"salt": "pepper", "out": tmp_path / "run"} | SMALL
    assert pg.evaluate("crystal/space_group", "llm:m,images=1", [5], **how).mean == 1
    counts = [len(parts_of(message)[1]) for message in provider.requests[-1]["messages"]]
    assert counts == [0, 0, 0, 0, 0, 0, 1]
    assert pg.rescore(tmp_path / "run", tmp_path / "again")[0].mean == 1
    assert "pepper" not in pg.report(tmp_path / "run").read_text()
    provider.script(say(f"It is space group {truth}."))
    assert pg.evaluate("crystal/space_group", "llm:m,arm=one_shot", [5], **SMALL).mean == 0
    assert len(parts_of(provider.requests[0]["messages"][0])[1]) == 5


def test_a_salt_permutes_the_seeds():
    assert len({salted(seed, "a") for seed in range(3000)}) == 3000
    assert salted(7, None) == 7 != salted(7, "a") != salted(7, "b")


def test_the_ladder_takes_the_models_majority(provider):
    provider.script(
        *[say("cubic"), say("trigonal"), say("Cubic.")], *[say("monoclinic")] * 2, say("cubic")
    )
    found = pg.ladder([perovskite()], named_model("llm:m"), size=192)
    assert [found.right[rung][0] for rung in ("R3", "R4", "no_image")] == [True, False, True]
    assert len(parts_of(provider.requests[3]["messages"][0])[1]) == 5


def test_a_neutron_dialogue_has_the_environments_feedback(provider):
    provider.script(
        say("No idea."), lambda r: say(r["messages"][0]["content"].rpartition("as ")[2])
    )
    found = pg.evaluate("neutron/guide_match", "llm:m,arm=dialogue", [300], steps=3)
    assert (found.counts["turns"], found.counts["parse_failures"]) == (3, 1)
    told = [message["content"] for message in provider.requests[-1]["messages"][2::2]]
    assert "Failed at L1" in told[0]
    assert "target" in told[1]


def test_a_model_as_stems_analyst_and_planner(provider, tmp_path):
    how = {"tiles": 4, "budget": 3, "out": tmp_path / "a"}
    defect = {"defects": [{"x": 128, "y": 60, "type": "Vacancy"}], "phase": 1}
    provider.script(say("hm"), say(f"```json\n{json.dumps(defect)}\n```"), say('{"defects": []}'))
    found = pg.evaluate("stem/defect_census", "raster+llm:m", [0], **how)
    assert (found.counts["turns"], found.counts["parse_failures"]) == (4, 1)
    trace = pg.load_trace(tmp_path / "a", 0, 0)
    assert trace["findings.valid"][-1].sum() == 1
    assert trace["findings.positions_nm"][-1, 0] == pytest.approx([1.28, 0.6], abs=0.09)
    assert pg.rescore(tmp_path / "a", tmp_path / "b")[0].mean == pytest.approx(found.mean)
    assert pg.load_transcript(tmp_path / "b", 0, 0).counts["turns"] == 4
    assert "Scan paths" in pg.report(tmp_path / "a").read_text()

    provider.script(say("Go on: survey"), say("TERMINATE"))
    found = pg.evaluate("stem/defect_census", "llm_planner:m,every=2+heuristic", [0], tiles=4)
    assert np.isclose(found.summary["dose_fraction"][0], 4 / 50)
    assert "4 tiles are measured" in provider.requests[1]["messages"][0]["content"]


@pytest.mark.parametrize(
    ("agent", "words"),
    [
        ("llm:m,temprature=1", "temperature"),
        ("llm:m,arm=oneshot", "nearest is 'one_shot'"),
        ("llm:m,base_url=http://me:secret@127.0.0.1/v1", "no key"),
        ("llm:m,key_env=sk-typed-here", "not a key"),
        ("llm:", "Name the model"),
        ("llm_planner:m", "for stem"),
    ],
)
def test_a_bad_agent_is_refused(provider, agent, words):
    with pytest.raises(pg.InputError, match=words):
        pg.evaluate("stm/P1", agent, [0])


def test_a_command_is_taken_as_typed():
    spec = Spec.parse("cmd,time_limit_s=5:echo a,b+c:d")
    assert spec == ("cmd:echo a,b+c:d", {"time_limit_s": "5"}, None)
    assert Spec.parse(str(spec)) == spec


def command(own_task, text, options="", **more):
    return pg.evaluate("compmat/folder", f"cmd{options}:{text}", [0], path=own_task, **more)


@pytest.mark.outside
def test_a_harness_has_the_tools_and_the_model_but_not_the_key(
    provider, programs, own_task, tmp_path
):
    programs("bwrap")
    (own_task / "inputs/agent.py").write_text(
        "import json, os, urllib.request\n"
        "body = {'model': 'dearer', 'messages': [], 'tools': [{'type': 'web_search'}]}\n"
        "url = os.environ['OPENAI_BASE_URL'] + '/chat/completions'\n"
        "reply = json.load(urllib.request.urlopen(url, json.dumps(body).encode()))\n"
        "open('answer.json', 'w').write(reply['choices'][0]['message']['content'])\n"
    )
    provider.script(say('{"total": 31.75}'))
    text = 'cat; env; python agent.py; probegym-tool read_file \'{"path": "terms.txt"}\''
    found = command(own_task, text, ",model=m", out=tmp_path / "run")
    assert (found.mean, found.counts["prompt_tokens"], found.counts["tool_calls"]) == (1, 100, 1)
    assert provider.requests == [{"model": "m", "messages": []}]
    printed = pg.load_transcript(tmp_path / "run", 0, 0).messages[-1]["content"]
    assert all(part in printed for part in ("Add the terms", "30.5", "OPENAI_API_KEY=none"))
    provider.script(fault(401))
    assert "ProviderError" in command(own_task, "python agent.py", ",model=m").errors[0]
    assert "did not start" in command(own_task, "no-such-harness").errors[0]
    assert command(own_task, "sleep 60", ",time_limit_s=0.5").summary["cause"][0] == "time limit"


@pytest.mark.outside
def test_closing_words_end_an_episode_on_the_workbench(provider, mcstas, programs):
    programs("bwrap")
    provider.script(
        say("Let me begin."), use("create_instrument", instrument="a"), say("It is built.")
    )
    found = pg.evaluate("neutron/workbench", "llm:m", [0])
    assert [found.counts[k] for k in ("turns", "parse_failures", "refusals")] == [3, 1, 0]
