import dataclasses
from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import wasserstein_distance

import probegym as pg
from probegym.oracle.stem import paper, strict
from probegym.oracle.stem.key import Key, Seen, phase_pixels
from probegym.physics.stem.measurement import Field, resized
from probegym.physics.stem.realism import Exposures
from probegym.physics.stem.worlds.world import make_marks

FIELD = Field.square(6)
EVERYWHERE = Exposures(jnp.array([[0, 0, 1e3, 1.0]]))
seeds = st.integers(0, 2**31)


@jax.jit
def _grade(rule, key, findings, seen):
    return rule.grade(key, findings, seen)


def grade(rule, marks, facts, findings, visited=None, exposures=EVERYWHERE):
    seen = Seen(np.ones(FIELD.grid, bool) if visited is None else visited, exposures)
    found = _grade(rule, Key(marks, facts), findings.completed(FIELD).with_room(512), seen)
    return {name: float(value) for name, value in found.items()}


def claims(positions, types, **more):
    return pg.Findings(np.asarray(positions), np.asarray(types), np.ones(len(types), bool), **more)


@pytest.fixture(scope="module")
def world():
    return pg.make_world()


def census(marks, findings, targeted=False):
    found = grade(strict.Census(targeted), marks, {"attainable": 200.0, "target": 2}, findings)
    return pytest.approx([found["precision"], found["recall"]])


def test_matches_are_one_to_one_of_the_right_type_within_half_a_spacing(world):
    marks = world.marks
    at, types = marks.positions_nm[:100], marks.types[:100]
    assert marks.points.radius == pytest.approx(0.3905 / 2**0.5 / 2)
    assert census(marks, claims(at + 0.09, types)) == [1, 0.5]
    assert census(marks, claims(at + 0.1, types)) == [0, 0]
    assert census(marks, claims(at, 3 - types)) == [0, 0]
    assert census(marks, claims(np.tile(at, (2, 1)), np.tile(types, 2))) == [0.5, 0.5]
    assert census(marks, claims(at, types, overflow=200, unplaced=[9, 100] + [0] * 6)) == [
        0.25,
        0.5,
    ]
    assert census(marks, claims(at, types, overflow=-99, unplaced=[-99] * 8)) == [1, 0.5]
    assert census(marks, claims(at, types + 0.9)) == [0, 0]
    lost, idle = np.arange(100)[:, None] >= 50, np.arange(100) >= 75
    assert census(marks, claims(np.where(lost, np.nan, at), types * ~idle)) == [2 / 3, 0.25]
    assert census(marks, claims(marks.positions_nm[:300], marks.types[:300])) == [1, 1]


def test_a_faint_defect_is_neither_hit_nor_miss(world):
    faint = dataclasses.replace(world.marks, d_prime=np.where(np.arange(1280) < 50, 2.9, 9))
    types = np.where(np.arange(100) < 20, 7, faint.types[:100])
    assert census(faint, claims(faint.positions_nm[:100], types)) == [1, 0.25]


def test_targeting_grades_the_target_and_ignores_other_claims(world):
    at, types = world.marks.positions_nm[:100], world.marks.types[:100]
    share = np.mean(types == 2)
    assert census(world.marks, claims(at, types), True) == [1, share / 2]
    assert census(world.marks, claims(at, [pg.FindingType.TARGET] * 100), True) == [
        share,
        share / 2,
    ]


def test_the_informed_navigator_takes_the_fullest_tiles_at_the_least_dwell(world):
    real = world.marks.types > 0
    fullest = np.sort(np.bincount(world.field.tile_of(world.marks.positions_nm[real])))[::-1]
    marginal = dataclasses.replace(
        world, marks=dataclasses.replace(world.marks, d_prime=3.01 * real)
    )
    assert strict.attainable_marks(marginal, real, 50, 100) == fullest[:50].sum()
    assert strict.attainable_marks(world, real, 50, 100) == fullest[:100].sum()


@given(seeds, st.integers(2, 4))
def test_any_phase_map_averages_zero_over_its_rotations_of_the_labels(seed, count):
    rng = np.random.default_rng(seed)
    truth = np.append(np.arange(count), rng.integers(-1, count, 36 - count))
    answer = rng.integers(-1, count, FIELD.grid)

    def score(labels):
        findings = claims(np.zeros((0, 2)), [], phase_map=labels)
        return grade(strict.Phases(), None, {"phases": truth}, findings)["score"]

    turned = [score(np.where(answer < 0, -1, (answer + k) % count)) for k in range(count)]
    assert np.mean(turned) == pytest.approx(0, abs=1e-6)
    assert score(truth.reshape(6, 6)) == pytest.approx(1)
    assert score(np.ones((1, 1))) == pytest.approx(0, abs=1e-6)


def test_a_particle_counts_only_where_the_beam_has_been():
    at = np.array([(3.0, 3.0), (10.0, 10.0)])
    marks = make_marks(at, 0.5, 2, types=2, diameters_nm=4.0, morphologies=np.array([0, 1]))[0]
    findings = claims(at + 0.3, [6, 6], diameters_nm=[4, 2], morphologies=[0, 0])
    rule, facts = strict.ParticleCensus(), {"attainable": 2.0}
    sizing = (1 + np.exp(-0.5)) / 2
    assert grade(rule, marks, facts, findings)["score"] == pytest.approx(0.6 + 0.3 * sizing)
    beside = Exposures(jnp.array([[6.0, 3.0, 1.28, 1.0]]))
    assert grade(rule, marks, facts, findings, exposures=beside)["score"] == pytest.approx(0.5)
    assert grade(rule, marks, facts, claims(at + 0.4, [6, 6]))["score"] == 0


def scene(seed):
    """A random truth, visit and answer, and the truth that the visit leaves."""
    rng = np.random.default_rng(seed)
    true, said = rng.integers(0, 12, 2)
    at = rng.uniform(0, 15, (true, 2)).astype(np.float32)
    values = {
        "types": rng.integers(1, rng.integers(2, 4), true),
        "diameters_nm": rng.uniform(1, 5, true),
        "morphologies": rng.integers(0, 3, true),
    }
    marks = make_marks(at, 0.01, 12, **values)[0]
    visited = rng.random(FIELD.grid) < rng.choice((0, 0.2, 0.9))
    near = np.resize(at, (said, 2)) + rng.normal(0, rng.choice((0.5, 4)), (said, 2))
    findings = claims(
        near,
        rng.integers(1, 4, said),
        diameters_nm=rng.uniform(1, 5, said) * (rng.random() < 0.8),
        morphologies=rng.integers(0, 3, said),
    )
    kept = visited[tuple((at[:, ::-1] // 2.48).astype(int).clip(0, 5).T)]
    facts = {"tiles": FIELD.tile_of(marks.positions_nm), "occupied": np.ones(36, bool)}
    truth = {name: value[kept] for name, value in values.items()}
    apart = np.linalg.norm(near[:, None] - at[kept], axis=2)
    return (marks, facts, findings, visited), truth, apart


@given(seeds)
def test_the_papers_census_and_targeting_follow_its_text(seed):
    given, truth, apart = scene(seed)
    (p, g), said, real = apart.shape, Counter(given[2].types), Counter(truth["types"])
    each = [2 * min(said[k], real[k]) / (said[k] + real[k]) for k in said | real]
    taken = set()
    for row in apart if g else ():
        if row.min() < 5:
            taken.add(row.argmin())
    expected = max(np.mean(each) if each else 1, 2 * len(taken) / (p + g) if p and g else 0)
    assert grade(paper.Census(), *given)["score"] == pytest.approx(expected, abs=1e-6)

    targets = truth["types"] == (2 if 2 in real else 1)
    hits = np.sum((apart[:, targets] < 5).any(axis=1))
    expected = float(given[3].any() and not p and not targets.any())
    if hits:
        precision, recall = hits / p, min(1, hits / targets.sum())
        expected = 2 * precision * recall / (precision + recall)
    assert grade(paper.Targeted(), *given)["score"] == pytest.approx(expected, abs=1e-6)


@given(seeds)
def test_the_papers_particle_census_follows_its_text(seed):
    given, truth, apart = scene(seed)
    findings, (p, g), pairs = given[2], apart.shape, {}
    for index in np.argsort(apart, axis=None):
        i, j = divmod(index, g)
        if apart[i, j] <= 1 and i not in pairs and j not in pairs.values():
            pairs[i] = j
    expected = float(not p and not g)
    if p and g:
        said, real = findings.morphologies[list(pairs)], truth["morphologies"][list(pairs.values())]
        each = [
            2 * np.sum((said == k) & (real == k)) / np.sum([said == k, real == k])
            for k in {*said, *real}
        ]
        distance = wasserstein_distance(findings.diameters_nm, truth["diameters_nm"])
        sizing = np.exp(-distance / truth["diameters_nm"].mean()) * findings.diameters_nm.any()
        expected = len(pairs) / (p + g) + 0.3 * sizing + 0.2 * (np.mean(each) if each else 0)
    assert grade(paper.ParticleCensus(), *given)["score"] == pytest.approx(expected, abs=1e-5)


def test_the_papers_phase_score_is_the_iou_of_the_resized_map(world):
    rng = np.random.default_rng(0)
    truth, answer = resized(rng.integers(0, 2, (17, 17)), (748, 748)), rng.integers(0, 3, (6, 6))
    pixels = phase_pixels(dataclasses.replace(world, field=FIELD, phase_map=truth.astype(np.int8)))
    large = resized(answer, truth.shape)
    each = [
        np.sum((large == k) & (truth == k)) / np.sum((large == k) | (truth == k)) for k in range(3)
    ]

    def score(pixels, labels):
        findings = claims(np.zeros((0, 2)), [], phase_map=labels)
        return grade(paper.Phases(), None, {"pixels": pixels}, findings)["score"]

    assert score(pixels, answer) == pytest.approx(np.mean(each))
    assert [score(pixels, None), score(pixels[:, :0], None), score(pixels[:, :0], answer)] == [
        0,
        1,
        0,
    ]
