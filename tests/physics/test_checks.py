"""The checks and refusals that all suites share."""

from pathlib import Path
from typing import Any

import numpy as np
import pytest

from probegym.physics.checks import whole
from probegym.physics.crystal.crystal import check_output
from probegym.physics.errors import InputError, unknown_name


@pytest.mark.parametrize("value", [True, 2.0, "2", None, 0, 4, [2]])
def test_only_integers_in_range_are_whole(value: Any) -> None:
    assert [whole("n", own, 1, 3) for own in (1, np.uint8(3))] == [1, 3]
    with pytest.raises(InputError, match="n is a whole number from 1 to 3"):
        whole("n", value, 1, 3)


def test_an_unknown_name_gets_a_short_list() -> None:
    few, many = ["Guide", "Slit"], [f"part{n}" for n in range(100)]
    assert "mean 'Slit'? Choose from: Guide, Slit." in str(unknown_name("part", "slt", few))
    assert "mean 'Slit'? The next nearest" in str(unknown_name("part", "slt", few + many))
    assert len(str(unknown_name("part", "x" * 9999, many))) < 400
    assert "none yet" in str(unknown_name("part", "slt", []))


@pytest.mark.parametrize("name", ["folder.xyz", "file/a.xyz", "a.txt", "two.cif"])
def test_crystals_that_could_not_be_written_are_refused_first(name: str, tmp_path: Path) -> None:
    (tmp_path / "folder.xyz").mkdir()
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=r"Cannot write|one crystal"):
        check_output(tmp_path / name, 2)
