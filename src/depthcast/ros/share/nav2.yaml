# What to change in your Nav2 parameters. Start Nav2 with navigation_launch.py: depthcast replaces AMCL and map_server.
planner_server:
  ros__parameters:
    GridBased:
      allow_unknown: false  # Nav2's own default plans through cells where no floor was seen

global_costmap:
  global_costmap:
    ros__parameters:
      global_frame: map
      track_unknown_space: true  # or else unknown cells count as free
      plugins: [static_layer, inflation_layer]
      static_layer:
        plugin: nav2_costmap_2d::StaticLayer
        map_subscribe_transient_local: true

# A laser sees no drop, pallet or table top, so the controller needs the map too. Keep your own layers after it.
local_costmap:
  local_costmap:
    ros__parameters:
      track_unknown_space: true
      plugins: [static_layer, inflation_layer]
      static_layer:
        plugin: nav2_costmap_2d::StaticLayer
        map_subscribe_transient_local: true
