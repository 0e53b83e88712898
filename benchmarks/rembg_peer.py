"""Runs in the peers' own environment: rembg (U²-Net) on each frame, with its model loaded once.

Arguments are pairs: a video or a directory of images, and a directory for its masks. Prints the
seconds that each pair took, as JSON.
"""

import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import av
from PIL import Image
from rembg import new_session, remove


def read_images(video: Path) -> Iterator[Image.Image]:
    if video.is_dir():
        yield from (Image.open(path).convert("RGB") for path in sorted(video.iterdir()))
    else:
        with av.open(str(video)) as container:
            for frame in container.decode(video=0):
                yield Image.fromarray(frame.to_ndarray(format="rgb24"))


def main(paths: list[Path]) -> None:
    session, seconds = new_session("u2net"), []
    remove(Image.new("RGB", (64, 64)), session=session, only_mask=True)
    for video, directory in zip(paths[::2], paths[1::2], strict=True):
        directory.mkdir(parents=True, exist_ok=True)
        start_time = time.perf_counter()
        for index, image in enumerate(read_images(video)):
            mask = remove(image, session=session, only_mask=True).point(lambda v: 255 * (v > 127))
            mask.save(directory / f"{index:06d}.png", compress_level=1)
        seconds.append(time.perf_counter() - start_time)
    print(json.dumps(seconds))


if __name__ == "__main__":
    main([Path(argument) for argument in sys.argv[1:]])
