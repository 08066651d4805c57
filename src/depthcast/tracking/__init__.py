"""Camera poses from RGB-D frames. `track` and `refine` are in trajectory.py, and `locate` in locate.py."""
