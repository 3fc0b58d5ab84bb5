import functools
import json
import shutil
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest

import probegym as pg
from probegym.benchmarks.agents import Agent
from probegym.benchmarks.jobs import Outcome
from probegym.benchmarks.llm import rewards
from probegym.benchmarks.llm.imitation import export_episodes
from probegym.benchmarks.llm.loop import LoopSettings, converse
from probegym.benchmarks.llm.rewards import design_reward, reward_columns
from probegym.benchmarks.llm.states import collect_states, stored_states
from probegym.benchmarks.store import open_store
from probegym.envs import records
from probegym.envs.hosted import Script
from probegym.envs.neutron.task import family_task
from probegym.physics.seeds import salted
from probegym.physics.transcript import Transcript, user_message

MATCH, STEPS = "neutron/guide_match", 3
WIDE = '{"w_in": 0.09, "w_out": 0.09, "m_coat": 3}'


def task_of(name=MATCH, **settings):
    return family_task(name, steps=STEPS, **settings)


def solution(task, seed, split="train", times=1.0):
    design = times * pg.make_instance(task, split, seed).truth.solution
    return json.dumps(dict(zip(task.family.knobs, design.tolist(), strict=True)))


def reward_of(rows, replies):
    """Called as TRL calls it."""
    columns = {name: [row[name] for row in rows] for name in rows[0] if name != "prompt"}
    extras = {"completion_ids": [], "trainer_state": None, "log_metric": print}
    return design_reward(prompts=[None] * len(rows), completions=replies, **columns, **extras)


def speaker(arm, *messages):
    """The real loop, with a model that says these in turn."""

    def complete(sent, log, functions):
        message = messages[sum(one["role"] == "assistant" for one in sent)]
        said = {"role": "assistant", "content": ""} | message
        return SimpleNamespace(message=said, waited_s=0, truncated=False)

    settings = LoopSettings(arm=arm, turns=STEPS)
    return Agent(
        Script(functools.partial(converse, SimpleNamespace(complete=complete), settings), True)
    )


def exported(folder, **options):
    out = folder / "passes.jsonl"
    count = export_episodes(folder, out, **options)
    lines = [json.loads(line) for line in out.read_text().splitlines()]
    assert len(lines) == count
    return lines


def stored(folder, *episodes):
    """A cell for each (task, split, score, messages). One without a score failed."""
    with open_store(folder, create=True) as store:
        setups = [
            {"task": task, "split": split, "agent": "a", "pass_fail": not task.startswith("stem")}
            | {"seeds": [0], "settings": {}, "navigator": "a", "analyst": None, "options": {}}
            for task, split, *_ in episodes
        ]
        store.begin("", setups, [{}] * len(setups))
        for cell, (*_, score, messages) in enumerate(episodes):
            trace = records.pack(records.transcript_rows(Transcript(messages)))
            store.add([Outcome(cell, 0, "down" if score is None else None, score, trace=trace)], {})
    return folder


def said(text, *pictures):
    return [user_message("Well?", pictures), {"role": "assistant", "content": text}]


@pytest.fixture(scope="module")
def scripted(tmp_path_factory):
    """Odd seeds pass at their second step. The others stop after their first."""
    task, folder = task_of(), tmp_path_factory.mktemp("scripted")
    truths = (pg.make_instance(task, "train", seed).truth for seed in (1, 3))
    answers = {int(truth.seed): truth.solution * np.float32(0.985) for truth in truths}

    def play(session):
        session.step(task.parse(WIDE))
        answer = answers.get(int(session.instance.truth.seed))
        session.step(
            pg.Submission(np.ones(3, np.float32) if answer is None else answer, answer is None)
        )

    found = pg.evaluate(task, Agent(Script(play, True)), range(4), split="train", out=folder)
    return folder, found


def test_a_mixed_batch_gets_the_environments_own_rewards(monkeypatch):
    rows, replies, expected = [], [], []
    for seed in range(3):
        for task in task_of(), task_of(tolerance=0.02), task_of(reward="pass_fail"):
            split = ("train", "heldout")[seed % 2]
            near = (solution(task, seed, split, times) for times in (1, 0.96, 0.8, 99))
            for reply in *near, f"Not {WIDE} but {solution(task, seed, split)}", WIDE, "No.", "":
                rows.append(reward_columns(task, split, seed))
                replies.append(reply)
                expected.append(pg.Episode(task, seed, split).step(task.parse(reply)).reward)
    sizes, compiled = [], rewards._first_rewards
    monkeypatch.setattr(
        rewards, "_first_rewards", lambda *all: sizes.append(len(all[-1])) or compiled(*all)
    )
    found = reward_of(rows, replies)
    np.testing.assert_allclose(found, expected, atol=1e-5)
    assert {0, 1, 1.25} < set(found)
    assert len(set(found)) > 12
    assert sizes == [64]
    assert (
        reward_of(rows, [[{"role": "assistant", "content": r or None}] for r in replies]) == found
    )


def test_pooled_families_get_a_call_each_and_keep_their_order(monkeypatch):
    calls = []

    def graded(cases):
        calls.append({task.name for task, *_ in cases})
        return [seed + len(task.family.knobs) / 10 for task, _, seed, _ in cases]

    monkeypatch.setattr(rewards, "_graded", graded)
    tasks = task_of(), task_of("sans_match")
    rows = [reward_columns(task, "train", seed) for seed in (1, 2, 1) for task in tasks]
    assert reward_of(rows, [WIDE] * 6) == [1.3, 1.2, 2.3, 2.2, 1.3, 1.2]
    assert calls == [{task.name} for task in tasks]


def test_a_long_batch_is_cut_into_calls(monkeypatch):
    task = task_of()
    rows = [reward_columns(task, "train", 0)] * 70
    replies = [solution(task, 0, times=times) for times in np.linspace(0.8, 0.9, 70)]
    monkeypatch.setattr(rewards, "_SIZES", (64,))
    found = reward_of(rows, replies)
    assert found == reward_of(rows[:35], replies[:35]) + reward_of(rows[35:], replies[35:])
    assert len(set(found)) > 60


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"seed": [0, 1]}, "one entry for each reply"),
        ({"seed": 0}, "one entry for each reply"),
        ({"seed": [-1]}, "A seed is"),
        ({"task": ["guide_mach"]}, "neutron/guide_match"),
        ({"task": ["crystal/system"], "settings": ["{}"]}, "no family of designs"),
    ],
)
def test_bad_columns_are_refused(change, words):
    columns = {name: [value] for name, value in reward_columns(task_of(), "train", 0).items()}
    with pytest.raises(pg.InputError, match=words):
        design_reward([WIDE], **columns | change)


def test_states_are_every_turn_and_tell_no_seed():
    task, seeds, batches = task_of(), (918273, 564738), []

    def respond(dialogues):
        batches.append(len(dialogues))
        return [[WIDE, "Hm."], [WIDE, solution(task, seeds[1])], [WIDE]][len(batches) - 1]

    states = collect_states("guide_match", respond, seeds, steps=STEPS)
    assert batches == [2, 2, 1]
    assert [(s["seed"], len(s["prompt"])) for s in states] == [
        *((seeds[0], size) for size in (1, 3, 5)),
        *((seeds[1], size) for size in (1, 3)),
    ]
    assert "repeats step 1" in states[2]["prompt"][-1]["content"]
    assert states[2]["prompt"][-1]["content"].endswith("\n[Left: 1 turn.]")
    assert "Failed at L1" in states[4]["prompt"][-1]["content"]
    for state in states:
        hidden = pg.make_instance(task, "train", state["seed"]).truth.seed
        assert not any(str(own) in str(state["prompt"]) for own in (state["seed"], hidden))
    with pytest.raises(pg.InputError, match="list of 2 texts"):
        collect_states(task, lambda _: "no", seeds)


def test_a_salted_runs_states_are_the_loops_messages_and_earn_its_rewards(tmp_path):
    task = task_of()
    replies = [WIDE, "Hm.", solution(task, salted(4, "pepper"))]
    agent = speaker("dialogue", *({"content": reply} for reply in replies))
    assert pg.evaluate(task, agent, [4], split="train", salt="pepper", out=tmp_path).mean == 1
    states = stored_states(tmp_path)
    assert reward_of(states, replies)[1:] == [0, 1.25]
    assert reward_of(stored_states(tmp_path, reward="pass_fail"), replies) == [0, 0, 1]
    own = collect_states(task, lambda d: [replies[len(d[0]) // 2]], [salted(4, "pepper")])
    for ours, loops in zip(own[-1]["prompt"], states[-1]["prompt"], strict=True):
        assert loops["content"].startswith(ours["content"].removesuffix(".]"))
    (line,) = exported(tmp_path)
    assert line["messages"] == [*states[-1]["prompt"], {"role": "assistant", "content": replies[2]}]
    assert not {"tools", "images"} & set(line)
    assert "pepper" not in str(line)


def test_scripted_passes_are_retold_and_still_pass(scripted):
    folder, found = scripted
    lines, states = exported(folder), stored_states(folder)
    assert [line["seed"] for line in lines] == [1, 3]
    assert len(states) == found.summary["steps"].sum() == 6
    rows = [reward_columns(task_of(), "train", line["seed"]) for line in lines]
    earned = reward_of(rows, [line["messages"][-1:] for line in lines])
    np.testing.assert_allclose(earned, found.summary["reward"][found.scores == 1], atol=1e-5)


def test_a_run_whose_instances_have_changed_is_refused(scripted, tmp_path):
    folder = shutil.copytree(scripted[0], tmp_path / "run")
    with closing(sqlite3.connect(folder / "results.sqlite")) as db, db:
        db.execute("UPDATE episodes SET truth = 'other'")
    with pytest.raises(pg.InputError, match="no longer gives"):
        stored_states(folder)


def test_tool_calls_take_the_form_of_chat_templates(tmp_path):
    task = task_of()
    designs = WIDE, solution(task, 1)
    calls = ({"id": d, "function": {"name": "submit", "arguments": d}} for d in designs)
    agent = speaker("tools", *({"tool_calls": [call]} for call in calls))
    pg.evaluate(task, agent, [1], split="train", out=tmp_path)
    (line,) = exported(tmp_path)
    assert [one["role"] for one in line["messages"]] == ["user", "assistant", "tool", "assistant"]
    assert line["messages"][2]["name"] == "submit"
    assert line["messages"][3]["tool_calls"][0]["function"]["arguments"] == json.loads(designs[1])
    assert line["tools"] == [{"type": "function", "function": task.tools[0].function()}]
    with pytest.raises(pg.InputError, match="without tools"):
        stored_states(tmp_path)


def test_only_passes_on_training_instances_leave(tmp_path):
    fixed, unseen = (
        ("compmat/folder", "train", 1, said("fixed")),
        (MATCH, "heldout", 1, said("new")),
    )
    cases = [(MATCH, "train", score, said(str(score))) for score in (1, 0, None)]
    folder = stored(tmp_path / "mixed", unseen, fixed, *cases)
    assert [line["messages"] for line in exported(folder)] == [said("1")]
    assert len(exported(folder, held_out=True)) == 3
    for read in exported, stored_states:
        with pytest.raises(pg.InputError, match="would leak"):
            read(stored(tmp_path / "held", unseen, fixed))
    with pytest.raises(pg.InputError, match="0 of its 1 episodes"):
        exported(stored(tmp_path / "failed", *cases[1:]))
    with pytest.raises(pg.InputError, match="replace an input"):
        export_episodes(folder, folder / "results.sqlite")


def test_images_get_a_column_and_an_analysts_questions_a_line_each(tmp_path):
    census = "stem/defect_census", "train"
    stored(tmp_path, (*census, 0.6, said("a") + said("b", b"png")), (*census, 0.4, said("c")))
    with pytest.raises(pg.InputError, match="least_score"):
        exported(tmp_path)
    plain, pictured = exported(tmp_path, least_score=0.5)
    assert (plain["images"], pictured["images"]) == ([], ["data:image/png;base64,cG5n"])
    assert plain["messages"][1]["content"] == [{"type": "text", "text": "a"}]
    assert pictured["messages"][0]["content"][1] == {"type": "image"}
