"""Every reader survives cut and edited input, in a child process with caps on time and memory."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest
from readers import READERS, careless, faults_of

from probegym.physics import reading
from probegym.physics.errors import InputError

EXAMPLES = 36


@pytest.fixture(scope="module")
def child():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield pool


@pytest.mark.parametrize("name", READERS)
def test_damaged_input_is_read_or_clearly_refused(child, name):
    assert child.submit(faults_of, name, EXAMPLES).result() == []


@pytest.mark.parametrize("fault", ["ZeroDivisionError", "MemoryError", "TooSlow", "A cut changed"])
def test_the_trial_sees_each_kind_of_fault(child, fault):
    assert fault in child.submit(careless, fault).result()[0][0]


def test_a_refusal_hides_no_bug_of_ours():
    with pytest.raises(InputError, match=r"^Bad \(KeyError: 'a'\)\. Mend it\.$"):
        reading.refusing("Bad", "Mend it.")(lambda: {}["a"])()
    with pytest.raises(AttributeError), reading.refusing("Bad", "Mend it."):
        reading.check_claim(None)


@pytest.mark.parametrize(
    ("read", "nested"),
    [
        (reading.read_json, lambda n: '{"a":' * n + "1" + "}" * n),
        (reading.read_toml, lambda n: "a." * (n - 1) + "a = 1"),
    ],
)
def test_the_limits_of_nesting_and_size(tmp_path, read, nested):
    (path := tmp_path / "own").write_text(nested(reading.MAX_DEPTH - 1))
    assert "a" in read(path, 999)
    with pytest.raises(InputError, match="limit of 9 bytes"):
        read(path, 9)
    path.write_text(nested(reading.MAX_DEPTH + 1))
    with pytest.raises(InputError, match="deeper than 32"):
        read(path, 999)
