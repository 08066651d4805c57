"""The node's parameters."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from depthcast.captures.option_types import DepthUnit, Positive, Topics


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)

    depth_topics: Topics = ("depth/image",)
    """The depth images of each camera. Its camera_info lies beside them."""
    color_topics: Topics = ("color/image",)
    """The colour images of those cameras, in their order. `none` passes over one."""
    depth_transport: Literal["raw", "compressedDepth", "compressed"] = "raw"
    """The image_transport of depth."""
    color_transport: Literal["raw", "compressed"] = "raw"
    """The image_transport of colour."""
    depth_unit: DepthUnit | None = None
    """The metres in one unit of depth, where they are not REP 118's."""
    poses: Literal["auto", "refined", "tracked", "stored"] = "auto"
    """refined corrects the odometry, tracked needs none, and stored trusts it. auto is refined if there is any."""
    map_frame: str = Field("map", min_length=1)
    """The frame of all that is published."""
    odom_frame: str = Field("odom", min_length=1)
    """The frame in tf that the odometry is in."""
    base_frame: str = Field("base_link", min_length=1)
    """The robot's body, with z up."""
    robot_height: Positive | None = None
    """Metres. What is higher blocks nothing."""
    step: Positive = 0.05
    """Metres. The robot drives over what is lower."""
    cell: Positive = 0.05
    """The side of the grid's cells, in metres."""
    map_period_s: Positive = 1.0
    """The least time between two maps."""
    max_lag_s: Positive = 0.5
    """A frame is dropped once its camera has sent one that is newer by this much."""
    transform_tolerance_s: Positive = 0.5
    """How long after the latest image map→odom stays valid."""
    memory_budget_mb: Positive | None = None
    """The most memory that the scene may take."""
