"""Gaussians in a turned frame."""

import numpy as np
from scipy.spatial.transform import Rotation

from depthcast.splat.gaussians import Gaussians
from depthcast.splat.maths import sh_term


def turned(gaussians: Gaussians, new_from_old: np.ndarray) -> Gaussians:
    """By a 3×3 rotation about the origin. They look the same from cameras that turn with them."""
    x, y, z, w = Rotation.from_matrix(new_from_old).as_quat()
    product = np.array([[w, -x, -y, -z], [x, w, -z, y], [y, z, w, -x], [z, -y, x, w]], np.float32)
    sh = gaussians.sh.copy()
    if (terms := sh.shape[1]) > 1:
        # A turned harmonic is a mix of those of its degree, which its values in a few directions determine.
        directions = Rotation.create_group("I").apply([0.36, 0.48, 0.8]).T
        new, old = (
            np.array([sh_term(term, each)[0] for term in range(1, terms)]).T
            for each in (new_from_old @ directions, directions)
        )
        sh[:, 1:] = np.linalg.lstsq(new, old, rcond=None)[0].astype(np.float32) @ sh[:, 1:]
    means_m, quats = gaussians.means_m @ new_from_old.T, gaussians.quats_wxyz @ product.T
    return Gaussians(means_m, quats, gaussians.log_scales, gaussians.opacity_logits, sh)
