"""The hyperparameters of tracking. Similarities are cosines; sizes are fractions of the frame."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TrackingConfig:
    # Detection
    max_detection_count: int = 40
    """Per sampled frame; the largest components are kept."""
    min_detection_pixels: int = 4

    # Association
    object_sizes_per_second: float = 2.5
    """How fast the search radius grows with the time since a track's last detection."""
    same_object_similarity: float = 0.8
    """A detection that is this similar to a track matches it at any distance."""
    proximity_weight: float = 0.35
    max_active_track_count: int = 64
    """Bounds the cost of a frame. The least salient tracks are retired first."""

    # Primary-object selection
    competition_seconds: float = 10.0
    """A track competes only with those within this time, since a long shot can change subject."""
    min_cooccurrence_fraction: float = 0.3
    """Tracks that share more than this fraction of frames are concurrent."""
    concurrent_saliency_ratio: float = 0.55
    """With one object: the saliency, relative to the best competitor, of a second primary track."""
    sequential_saliency_ratio: float = 0.375
    """The same for a track with no concurrent competitor, which may continue a broken track."""
    labeled_saliency_ratio: float = 0.1
    """With several objects: the relative saliency that earns a new label."""
    related_similarity: float = 0.6
    """A track that is this similar to an earlier one can take its label."""
    part_box_scale: float = 1.25
    min_part_contact_fraction: float = 0.8
    """A part touches its object's scaled box in at least this fraction of their shared frames."""

    # Box interpolation
    max_gap_seconds: float = 1.5
    extrapolation_seconds: float = 0.75
    frame_edge_margin: float = 0.02
    """A track that ends this near to the frame's edge has left it, and is not extrapolated."""
    merge_containment_fraction: float = 0.6
    """With this much of a box inside another, the two objects were detected as one component."""
    median_radius: int = 2
    outlier_containment_fraction: float = 0.9
    outlier_area_ratio: float = 0.5
    transition_box_scale: float = 1.5
    """Enlarges a box that exists in only one of the two adjacent sampled frames."""
    acceleration_margin: float = 0.0
    """Between samples, a box grows by up to this much of its change in motion at either one."""

    # Label assignment
    assignment_box_scale: float = 1.1
    min_inside_fraction: float = 0.4
    """A component belongs to a box if this fraction of it is inside the box..."""
    min_filled_fraction: float = 0.15
    """...or if it fills this fraction of the box."""
    min_undetected_similarity: float = 0.6
    """The similarity that a component needs where the object may be absent."""
    similarity_weight: float = 8.0
    """Weighs similarity against distance, where objects share a component."""
