"""Reading a source the way the pipeline does."""

from unittest.mock import patch

import av

from primacut_core.settings import Settings
from primacut_core.video import chunks
from primacut_core.video.opening import open_path
from tests.support.videos import read_frame_number

GOP = {"g": "10", "sc_threshold": "0"}
FRAGMENTED = {"movflags": "frag_keyframe+empty_moov"}
# Arguments of write_video, by file name.
ENCODINGS = {
    "h264.mp4": {"options": GOP, "container_options": {"movflags": "faststart"}},
    "open-gop.mp4": {"options": {"x264-params": "keyint=10:open-gop=1:b-adapt=0:scenecut=0"}},
    "fragmented.mp4": {"options": GOP, "container_options": FRAGMENTED},
    "cmaf.mp4": {"options": GOP, "container_options": {"movflags": "cmaf+frag_keyframe"}},
    "sidx.mp4": {
        "options": GOP,
        "container_options": {"movflags": "dash+global_sidx+frag_keyframe"},
    },
    "hybrid.mp4": {"options": GOP, "container_options": {"movflags": "frag_keyframe"}},
    "no-tfdt.ismv": {"options": GOP},
    "hevc.mov": {
        "codec": "libx265",
        "options": {"preset": "ultrafast", "x265-params": "keyint=10:log-level=none"},
        "container_options": {"movflags": "faststart"},
    },
    "h264.mkv": {"options": GOP},
    "no-cues.mkv": {"options": GOP, "container_options": {"live": "1"}},
    "h264.ts": {"options": GOP},
    "h264.m2ts": {"options": GOP},
    "h264.flv": {"options": GOP},
    "h264.avi": {"options": GOP},
    "mpeg2.mpg": {"codec": "mpeg2video", "options": {"g": "10", "bf": "2", "qmax": "2"}},
    "vp9.webm": {"codec": "libvpx-vp9", "options": {"g": "10", "crf": "8", "cpu-used": "5"}},
    "vp8.ivf": {"codec": "libvpx", "options": {"g": "10", "crf": "4", "b": "1M"}},
    "mjpeg.avi": {"codec": "mjpeg", "pixels": "yuvj420p"},
    "raw.mjpeg": {"codec": "mjpeg", "pixels": "yuvj420p"},
    "prores.mov": {"codec": "prores_ks", "pixels": "yuv422p10le"},
    "gray.gif": {"codec": "gif", "pixels": "gray"},
    "animated.apng": {"codec": "apng", "pixels": "rgb24"},
}


def open_source(path, *, threads=1, **settings):
    return open_path(path, Settings(**settings), threads=threads)


def split_source(source, index, *, start=None, stop=None, chunk_frame_count=12):
    with patch.object(chunks, "CHUNK_FRAME_COUNT", chunk_frame_count):
        start = source.first_pts if start is None else start
        return chunks.split_into_chunks(index, start=start, stop=stop, overlap_frame_count=6)


def read_chunk(source, chunk):
    return list(source.read_frames(seek_point=chunk.seek_point, start=chunk.start, stop=chunk.stop))


def read_by_chunks(source, *, allow_truncated=False, **pts_range):
    """Every frame, decoded in chunks of about 12 frames, last chunk first."""
    index = source.build_index(allow_truncated=allow_truncated)
    parts = [read_chunk(source, chunk) for chunk in split_source(source, index, **pts_range)[::-1]]
    return [frame for part in parts[::-1] for frame in part]


def read_frame_numbers(frames):
    return [read_frame_number(frame.to_rgb((8, 8))) for frame in frames]


def list_packet_ranges(path):
    """Each video packet's (pts, byte offset, size), in decoding order."""
    with av.open(path) as container:
        return [(each.pts, each.pos, each.size) for each in container.demux(video=0) if each.size]
