"""Camera poses from RGB-D frames: live in tracker.py, for a whole recording in trajectory.py, and one in locate.py."""
