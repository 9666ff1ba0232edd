"""`lcl-check` shows what training would read, loads no torch, and replaces nothing that it did not write."""

import subprocess
import sys

import pytest

from lcl_torch import cli, config
from lcl_torch.errors import UserError
from tests.readers import scenes
from tests.readers.scenes import TAGS, load, tags_of, write


def check(*arguments):
    config.execute("check", config.compose_config("check", [cli.as_typed(argument, False) for argument in arguments]))


def test_the_command_loads_no_torch_and_its_table_reads_back(tmp_path):
    write(scenes.write_voc(tmp_path / "set") / "JPEGImages/e.jpg", b"")
    program = "import sys; from lcl_torch.cli import check; check(); assert 'torch' not in sys.modules"
    call = [sys.executable, "-c", program, f"data.path={tmp_path / 'set'}", f"out={tmp_path / 'seen'}"]
    done = subprocess.run(call, capture_output=True, text=True, check=True)
    assert "2 classes: cat 2, dog 2" in done.stdout and "5 ground-truth boxes" in done.stdout
    assert tags_of(load(tmp_path / "seen/tags.csv")) == TAGS
    assert "JPEGImages/e.jpg,no annotation file" in (tmp_path / "seen/skipped.csv").read_text()


def test_a_printed_list_of_names_can_be_typed(tmp_path, capsys):
    names = ["Corn_(maize)_healthy", "Pepper,_bell_healthy", "rust"]
    data = f"data.path={scenes.lay_out(tmp_path, ' '.join(f'{name}/1.jpg' for name in names))}"
    with pytest.raises(UserError) as raised:
        check(data)
    check(data, str(raised.value).split('pass "')[1].split('"')[0])
    assert "1 class: rust 1" in capsys.readouterr().out


def test_no_file_of_the_user_s_is_replaced(tmp_path):
    data, out = f"data.path={scenes.write_table(tmp_path / 'set')}", f"out={tmp_path / 'seen'}"
    with pytest.raises(UserError, match="among the images"):
        check(data, f"out={tmp_path / 'set'}", "overwrite=true")
    check(data, out)
    with pytest.raises(UserError, match="overwrite=true"):
        check(data, out)
    check(data, out, "overwrite=true")
    corrected = write(tmp_path / "seen/tags.csv", "image,tags\n")
    with pytest.raises(UserError, match="was edited"):
        check(data, out, "overwrite=true")
    assert corrected.read_text() == "image,tags\n"


def test_results_inside_the_data_do_not_change_what_is_read(tmp_path):
    scenes.lay_out(tmp_path, "photos/a.jpg photos/b.jpg", {"survey.csv": "file,species\na.jpg,cat\nb.jpg,dog"})
    check(f"data.path={tmp_path}", f"out={tmp_path / 'seen'}")
    data = load(tmp_path)
    assert (tags_of(data), data.skipped) == ({"a.jpg": ["cat"], "b.jpg": ["dog"]}, {})


def test_data_with_no_tag_is_refused_as_in_training(tmp_path):
    write(scenes.pictures(tmp_path) / "tags.csv", "image,tags\na.jpg,\n")
    with pytest.raises(UserError, match="nothing to learn"):
        check(f"data.path={tmp_path}")
