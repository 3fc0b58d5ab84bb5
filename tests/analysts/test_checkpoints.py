import shutil

import jax

from probegym.analysts import checkpoints
from probegym.analysts.stm import tip_state


def test_a_folder_that_is_trained_anew_is_read_anew(tmp_path):
    record = {"format": tip_state.FORMAT, "format_version": tip_state.FORMAT_VERSION}
    for value in (1, 2):
        shutil.rmtree(tmp_path / "run", ignore_errors=True)
        weights = jax.tree.map(lambda leaf, v=value: 0 * leaf + v, tip_state.load_weights())
        checkpoints.save(tmp_path / "run", record, weights=weights)
        assert (tip_state.load_weights(str(tmp_path / "run"))["last"]["bias"] == value).all()
