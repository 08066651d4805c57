"""File formats that layouts share: archives, images, pose files, text, video and bags."""
