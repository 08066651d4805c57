"""`auto`'s vector kernels in plain NumPy and float64, one surfel or one ray at a time."""

import numpy as np

from depthcast.geometry.camera import centre, pixel_transfer, project_points, world_points
from depthcast.methods.auto import consensus as vote
from depthcast.methods.auto.unseen import ENDS
from depthcast.methods.auto.warp import FROM_BEHIND


def warp(surfels, query, same=0.04):
    """(3, H, W): the sums of the nearest surface's footprints, and of those times inverse depth and quality."""
    transfer = pixel_transfer(query, surfels.view.camera)
    sums, pixels = np.zeros((3, query.height, query.width)), np.indices((query.height, query.width))[::-1]
    for row, column in np.argwhere(surfels.fields[0] > 0):
        inverse, by_u, by_v, quality, left, right, top, bottom = surfels.fields[:, row, column]
        landed, along = transfer @ (column, row, 1, inverse), transfer @ [[1, 0], [0, 1], [0, 0], [by_u, by_v]]
        if landed[2] < 0.04:
            continue
        place = landed[:2] / landed[2]
        jacobian = (along[:2] - np.outer(place, along[2])) / landed[2]
        du, dv = np.tensordot(np.linalg.inv(jacobian), pixels - place[:, None, None], 1)  # in the surfel's own pixels
        here = (inverse + by_u * du + by_v * dv) / (landed[2] + along[2, 0] * du + along[2, 1] * dv)
        drawn = (-left < du) & (du <= right) & (-top < dv) & (dv <= bottom) & (here > 0)
        drawn &= here * sums[0] >= sums[1] * (1 - same)
        sums[:, drawn & (here * sums[0] >= sums[1] * (1 + same))] = 0
        footprint = drawn * (1.001 - np.abs(du)) * (1.001 - np.abs(dv))
        sums += footprint, footprint * here, footprint * (quality if np.linalg.det(jacobian) > 0 else FROM_BEHIND)
    return sums


def readings(surfels, points_m):
    """Whether points fall in a view; and its depth there, and its least depth nearby, as multiples of their own."""
    camera = surfels.view.camera
    u, v, z = project_points(camera, points_m)
    inside = (z > 0) & (np.abs(u + 0.5 - camera.width / 2) < camera.width / 2)
    inside &= np.abs(v + 0.5 - camera.height / 2) < camera.height / 2
    rows, columns = (np.floor(axis * inside + 0.5).astype(int) for axis in (v, u))
    return inside, *(surfels.bounds_m[:, rows, columns] * inside / z)


def consensus(views, warps):
    """The planes of `SourceViews.consensus`."""
    query, sources, slack = views.query, views.sources.surfels, views.slack
    closeness, planes = (0.02 / (0.02 + views.distances)) ** 1.5, np.zeros((vote.PLANES, query.height, query.width))
    rays = world_points(query, np.ones(planes.shape[1:])) - centre(query)
    for y, x in np.argwhere(warps[:, 0].any(0)):
        proposals, qualities = warps[:, 1:, y, x].T / np.maximum(warps[:, 0, y, x], 1e-30)
        front, made = proposals.max(), proposals > 0
        points_m = centre(query) + rays[y, x] / np.where(made, proposals, front)[:, None]
        depths_m = [project_points(each.view.camera, point)[2] for each, point in zip(sources, points_m, strict=True)]
        ranges = np.maximum(depths_m * np.where(made, proposals, front), 0.3)
        says = closeness / ranges**2
        weights = says * qualities

        tried, proposal = {}, front
        while proposal and min(tried.values(), default=1) > 0.5:
            gaps = proposals / proposal - 1
            agrees = np.abs(gaps) < slack
            _, beyond, least = np.transpose([readings(each, centre(query) + rays[y, x] / proposal) for each in sources])
            against = np.where(least > 1 + slack, says, weights * (gaps < 0) * (beyond >= 1 - slack)) @ ~agrees
            tried[proposal] = against / (against + weights @ agrees)
            proposal = proposals[gaps < -slack / 2].max(initial=0)

        winner = min(tried, key=tried.get)
        for _ in range(2):
            centred_on, agrees = winner, np.abs(proposals / winner - 1) < slack
            winner = np.average(proposals[agrees], weights=weights[agrees])
        best = (weights * agrees).argmax()
        planes[:, y, x] = (
            *(winner, proposals[agrees].mean(), proposals[weights.argmax()], front, proposals[made].min()),
            *(agrees.sum(), made.sum(), proposals[agrees].std() / centred_on),
            *(closeness[best], qualities[best], ranges[best], min(tried.values()), tried[front], best),
        )
    return planes


def visibility_shares(views, inverse):
    points_m = world_points(views.query, 1 / inverse)
    inside, beyond, least = np.swapaxes([readings(each, points_m) for each in views.sources.surfels], 0, 1)
    return np.mean([least > 1 + views.slack, (beyond > 0) & (beyond < 1 - views.slack), inside * (beyond == 0)], 1)


def unseen_planes(views, inverse):
    """Of every ray: each stretch's unseen share, its hidden share, and the deepest point that was seen empty."""
    shares = ENDS[:-1, None] + np.diff(ENDS)[:, None] * (np.arange(4) + 0.5) / 4
    points_m = world_points(views.query, shares[..., None, None] / inverse)
    beyond = np.array([readings(each, points_m)[1] for each in views.sources.surfels])
    unseen = (beyond < 1 - views.slack).all(0)
    deepest = (shares[..., None, None] * ~unseen).max((0, 1))
    return np.vstack([unseen.mean(1), (unseen & beyond.any(0)).mean(1), deepest[None]])
