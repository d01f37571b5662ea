"""What `pulumi.watch` hears of the file system."""

import shutil
from contextlib import closing
from itertools import islice

import pytest

from tasklib.runtime import Runtime
from tasklib.workflows.watch import watch_paths


@pytest.mark.parametrize("how", ["at once", "after a while", "with its parent moved away"])
def test_a_folder_that_is_made_again_is_still_watched(tmp_path, how):
    def hears(path):
        return any(path in batch for batch in islice(batches, 300))

    folder = tmp_path / "pulumi" / "app"
    folder.mkdir(parents=True)
    with closing(watch_paths([folder], [], Runtime())) as batches:
        next(batches)
        if how == "with its parent moved away":
            folder.parent.rename(tmp_path / "old")
        else:
            shutil.rmtree(folder)
        if how == "after a while":
            assert hears(folder)
        folder.mkdir(parents=True)
        assert hears(folder)

        (folder / "main.py").write_text("new")
        assert hears(folder / "main.py")
