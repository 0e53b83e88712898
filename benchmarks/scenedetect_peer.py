"""Runs in PySceneDetect's own environment: its detectors, with their default parameters.

The argument is a video. Prints each detector's shot boundaries as JSON.
"""

import json
import sys

from scenedetect import (  # type: ignore[import-not-found]
    AdaptiveDetector,
    ContentDetector,
    SceneManager,
    ThresholdDetector,
    open_video,
)

DETECTORS = {
    "PySceneDetect, content": [ContentDetector],
    "PySceneDetect, adaptive": [AdaptiveDetector],
    "PySceneDetect, adaptive and threshold": [AdaptiveDetector, ThresholdDetector],
}


def main(path: str) -> None:
    boundaries = {}
    for name, detector_types in DETECTORS.items():
        manager = SceneManager()
        for detector_type in detector_types:
            manager.add_detector(detector_type())
        manager.detect_scenes(open_video(path, backend="pyav"))
        boundaries[name] = [start.frame_num for start, _ in manager.get_scene_list()[1:]]
    print(json.dumps(boundaries))


if __name__ == "__main__":
    main(sys.argv[1])
