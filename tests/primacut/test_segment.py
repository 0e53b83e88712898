import errno
import io
import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from pathlib import Path
from threading import Thread

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import primacut
import primacut.local
from primacut.cli.inputs import Video, assign_directory_names
from primacut.cli.option_flags import collect_option_values
from primacut.cli.parser import parse_arguments
from primacut_core.schemas.manifest import decode_mask
from primacut_core.schemas.options import OPTION_SPECS, parse_options
from primacut_core.video.block_cache import FileView
from primacut_worker.exporters import WRITERS
from tests.support.clips import render_disc_frame, write_clip
from tests.support.cluster import PRIMACUT, wait_until
from tests.support.programs import read_directory

OUT, RESULT = Path("out"), Path("out/clip")
PROMPT_FLAGS = ("--method", "sam2", "--start", "0.04", "--prompts", "prompts.json")


@pytest.fixture
def file_server(tmp_path):
    """The URL of `tmp_path`."""

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def prompt_mask(run_segment):
    """Writes prompts.json, as Notepad saves it, with this mask for label 2 on frame 1."""
    mask = np.zeros((72, 128), bool)
    mask[20:50, 35:70] = True
    Image.fromarray(mask).save("mask.png")
    text = json.dumps([{"frame_index": 1, "label": 2, "mask": "mask.png"}], indent=2)
    Path("prompts.json").write_text(text, "utf-8-sig", newline="\r\n")
    return mask


def test_one_failed_video_does_not_stop_the_others(run_segment):
    Path("bad.mp4").write_text("text")
    status, stderr = run_segment("bad.mp4", "missing.mp4", "--objects", "1", "clip.mp4")
    assert (status, list(OUT.iterdir())) == (1, [RESULT])
    assert len(read_directory(RESULT)) == 3
    assert "bad.mp4: failed: " in stderr
    assert "missing.mp4: failed: no such file" in stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--quality", "ultra"], "quality"),
        (["--webhook", "http://a.test"], "--webhook needs --server"),
        (["--metadata", "{}"], "--metadata needs --server"),
        (["--point", "3"], "--point: '3' is not X,Y[@FRAME]"),
        (["--box", "1,2,3,4@first"], "--box"),
        (["--point", "-1,2"], "outside the frame"),
        (["--prompts", "missing.json"], "missing.json"),
        (["--background-file", "missing.png"], "missing.png"),
        (["--source-url", "clip.mp4"], "source_url"),
        (["--method", "sam2"], "needs prompts"),
    ],
)
def test_usage_error_is_one_line_with_status_2(run_segment, flags, message):
    status, stderr = run_segment("clip.mp4", *flags)
    assert (status, stderr.count("\n"), OUT.exists()) == (2, 1, False)
    assert message in stderr


def test_flags_give_the_same_options_as_a_request():
    arguments = "--point 1,2 --point 3.5,4@7 --negative-point 5,6 --box 1,2,3,4@7 --allow-truncated"
    arguments += " --dilation-pixels -2 --format coco --formats rgba,webm --class-name dog"
    flags = parse_arguments(["segment", "-o", "out", *arguments.split()])
    prompts = [
        {"points": [[1, 2]]},
        {"points": [[3.5, 4]], "frame_index": 7},
        {"negative_points": [[5, 6]]},
        {"box": [1, 2, 3, 4], "frame_index": 7},
    ]
    request = {"prompts": prompts, "allow_truncated": True, "dilation_pixels": -2}
    request |= {"formats": "coco,rgba,webm", "class_name": "dog"}
    assert parse_options(collect_option_values(flags)) == parse_options(request)


def test_help_lists_every_option(capsys):
    with pytest.raises(SystemExit):
        parse_arguments(["segment", "--help"])
    text = capsys.readouterr().out
    assert [name for name in OPTION_SPECS if f"--{name.replace('_', '-')}" not in text] == []


def test_failed_export_keeps_the_masks_and_other_exports(run_segment, monkeypatch):
    def write_partial_file(context, path):
        path.write_bytes(b"partial")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setitem(WRITERS, "matte", write_partial_file)
        status, stderr = run_segment("clip.mp4", "--format", "matte,coco")
    assert (status, "format matte failed: [Errno 28]" in stderr) == (1, True)
    assert {path.name for path in RESULT.iterdir()} == {"masks", "manifest.json", "coco.json"}
    assert run_segment("clip.mp4", "--format", "matte,coco", "--resume")[0] == 0
    assert (RESULT / "matte.mp4").is_file()


def test_unusual_and_duplicate_file_names(run_segment):
    names = [
        "a/vidéo 動画.mp4",
        "b/vidéo 動画.mov",
        "a/concat:x|%03d.mp4",
        os.fsdecode(b"a/\xe9.mp4"),
    ]
    for path in map(Path, names):
        path.parent.mkdir(exist_ok=True)
        shutil.copy("clip.mp4", path)
    assert run_segment(*names, "--end", "0.04", "--format", "matte,davis")[0] == 0
    assert len(list(OUT.glob("*/matte.mp4"))) == 4
    manifest = json.loads((OUT / "vidéo 動画-2/manifest.json").read_bytes())
    assert manifest["source"] == "vidéo 動画.mov"


@given(st.lists(st.sampled_from(["a", "A", "a-2", "a-3", "b", "..", "."]), max_size=8))
def test_directory_names_are_unique_and_inside_the_output(stems):
    names = assign_directory_names([Video.from_argument(f"{stem}.mp4").stem for stem in stems])
    assert len({name.lower() for name in names}) == len(stems)
    assert all(name.strip(".") for name in names)


def test_url_gives_the_same_result_as_its_file(run_segment, file_server):
    url = f"{file_server}/clip.mp4?signature=secret"
    run_segment("clip.mp4")
    expected = read_directory(OUT)
    status, stderr = run_segment(url, f"{file_server}/missing.mp4?signature=secret", "--overwrite")
    assert (status, "HTTP 404" in stderr, "secret" in stderr) == (1, True, False)
    assert read_directory(OUT) == expected
    assert "already in" in run_segment(url, "--resume")[1]
    first, _ = primacut.segment(url, quality="fast")
    assert np.array_equal(first.labels, decode_mask(expected["clip/masks/000000.png"]))


def test_prompt_mask_is_returned_by_the_command_and_by_segment(run_segment, prompt_mask):
    assert run_segment("clip.mp4", *PROMPT_FLAGS)[0] == 0
    prompts = [{"frame_index": 1, "label": 2, "mask": prompt_mask}]
    (mask,) = primacut.segment(
        "clip.mp4", method="sam2", quality="fast", start=0.04, prompts=prompts
    )
    assert np.array_equal(mask.labels, 2 * prompt_mask)
    assert np.array_equal(decode_mask((RESULT / "masks/000001.png").read_bytes()), mask.labels)
    assert "already in" in run_segment("clip.mp4", *PROMPT_FLAGS, "--resume")[1]
    Image.fromarray(~prompt_mask).save("mask.png")
    assert "another --prompts" in run_segment("clip.mp4", *PROMPT_FLAGS, "--resume")[1]


def test_warnings_are_printed_and_returned(run_segment, caplog):
    path = write_clip(Path("cut.mkv"), [render_disc_frame(n, (72, 128))[0] for n in range(16)])
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    assert run_segment(path)[0] == 1
    status, stderr = run_segment(path, "--allow-truncated")
    assert (status, "cut.mkv: warning: truncated (frame " in stderr) == (0, True)
    masks = primacut.segment(path, allow_truncated=True, quality="fast")
    assert 0 < len(list(masks)) == masks.summary.frame_count < 16
    assert "truncated" in [warning.code for warning in masks.warnings]
    assert "truncated (frame " in caplog.text


def test_closing_the_iterator_removes_its_temporary_files(run_segment, monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    masks = primacut.segment("clip.mp4", quality="fast")
    next(masks)
    assert list(tmp_path.glob(".primacut-*"))
    masks.close()
    assert (list(masks), list(tmp_path.glob(".primacut-*")), masks.summary) == ([], [], None)


@pytest.mark.parametrize("name", ["formats", "webhook", "parent_job_id", "qualty"])
def test_segment_refuses_an_option_that_it_cannot_apply(clip, name):
    with pytest.raises(primacut.PrimacutError, match=name):
        primacut.segment(clip, **{name: "coco"})


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_signal_keeps_finished_results_and_removes_partial_ones(run_segment, long_clip, number):
    arguments = ["segment", "clip.mp4", long_clip, "-o", OUT, "--quality", "fast"]
    # A test run in the background would otherwise pass on its ignored SIGINT.
    command = ["env", "--default-signal=INT", *PRIMACUT, *arguments]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        wait_until(lambda: list(OUT.glob(".long*.partial")))
        process.send_signal(number)
        assert "Traceback" not in process.stderr.read()
    assert (process.returncode, list(OUT.iterdir())) == (130, [RESULT])


def test_signal_inside_a_decoder_callback_is_not_lost(run_segment, monkeypatch):
    open_path = primacut.local.open_path

    class SignalingFile(io.BytesIO):
        def seek(self, *_):
            signal.raise_signal(signal.SIGTERM)

    def open_path_after_signal(*arguments, **options):
        with suppress(Exception):
            av.open(SignalingFile(Path("clip.mp4").read_bytes())).close()
        return open_path(*arguments, **options)

    monkeypatch.setattr(primacut.local, "open_path", open_path_after_signal)
    assert run_segment("clip.mp4") == (130, "primacut: interrupted\n")
    assert list(OUT.iterdir()) == []


@pytest.mark.parametrize("stage", ["analyze", "segment"])
def test_library_raises_an_interrupt_from_a_decoder_callback(clip, monkeypatch, capsys, stage):
    read, call_numbers = FileView.read, count()

    def interrupt_once(*arguments):
        if next(call_numbers) == 0:
            raise KeyboardInterrupt
        return read(*arguments)

    if stage == "segment":
        run = partial(list, primacut.segment(clip, quality="fast"))
    else:
        run = partial(primacut.segment, clip, quality="fast")
    monkeypatch.setattr(FileView, "read", interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        run()
    assert capsys.readouterr().err == ""


def test_server_writes_the_same_files_and_runs_a_child_job(run_segment, service, prompt_mask):
    Image.new("RGB", (8, 8), "red").save("background.png")
    flags = ["--prompts", "prompts.json", "--prompt-mode", "correct"]
    flags += ["--format", "coco,composite", "--class-name", "disc"]
    flags += ["--background-file", "background.png"]
    assert run_segment("clip.mp4", *flags, "-o", "local")[0] == 0
    status, stderr = run_segment("clip.mp4", *flags, "--server", service.url)
    assert status == 0, stderr
    assert read_directory(OUT) == read_directory(Path("local"))

    job_id = stderr.rpartition("(job ")[2].strip(")\n")
    change = ["--dilation-pixels", "2", "--overwrite"]
    assert run_segment("clip.mp4", *flags, *change, "-o", "local")[0] == 0
    status, stderr = run_segment("--parent-job-id", job_id, *change, "--server", service.url)
    assert status == 0, stderr
    assert read_directory(OUT) == read_directory(Path("local"))


def test_help_and_a_cpu_run_import_only_what_they_need(run_segment):
    def list_imports(*arguments):
        command = [sys.executable, "-X", "importtime", "-m", "primacut", *arguments]
        environment = os.environ | {"PRIMACUT_DEVICE": "cpu"}
        completed = subprocess.run(
            command, capture_output=True, text=True, env=environment, check=True
        )
        return {line.rpartition("|")[2].strip() for line in completed.stderr.splitlines()}

    assert not list_imports("--help") & {"numpy", "pydantic"}
    assert not list_imports("segment", "--help") & {"numpy", "httpx"}
    imports = list_imports("segment", "clip.mp4", "-o", "out", "--quality=fast", "--point=20,20")
    slow_imports = {"torch", "transformers", "scipy.sparse", "scipy.special", "celery", "boto3"}
    assert imports & {"cv2", "redis", *slow_imports} == {"cv2"}
