"""The research data sets, and plain folders."""

import cv2
import numpy as np
import pytest

from layouts.common import as_units, levels, matrix_lines, save, save_text, scaled_intrinsics, tum_line, words


def traj_line(time_s, pose):
    camera_from_world = np.linalg.inv(pose)
    return words([time_s, *cv2.Rodrigues(camera_from_world[:3, :3].copy())[0].ravel(), *camera_from_world[:3, 3]])


def write_arkitscenes(frames, folder, kind="raw", video="41000001", visit="421337"):
    root = folder / kind / "Training" / video
    inner = root / f"{video}_frames" if kind == "3dod" else root
    for index, frame in enumerate(frames):
        name, camera = f"{video}_{frame.timestamp:.3f}", frame.camera
        save(inner / f"lowres_depth/{name}.png", as_units(frame.depth))
        save(inner / f"lowres_wide/{name}.png", frame.color)
        if kind == "raw":
            save(inner / f"confidence/{name}.png", levels(frame))
        pincam = f"lowres_wide_intrinsics/{video}_{frame.timestamp + (index % 3 - 1) / 1000:.3f}.pincam"
        save_text(inner / pincam, [f"{camera.width} {camera.height} {words(scaled_intrinsics(camera, 1))}"])
    save_text(inner / "lowres_wide.traj", [traj_line(f.timestamp + 4e-4, f.camera.world_from_camera) for f in frames])
    table = ["video_id,visit_id,sky_direction,fold", "40000000,1,Up,Training", f"{video},{visit},Up,Training"]
    save_text(folder / kind / "metadata.csv", table)
    return root


def write_hypersim(folder, poses, distances_m, radiances, rays_from_uv, numbers, metres_per_unit=0.0254):
    """`poses` have OpenGL axes, and `numbers` are the frames that have images."""
    h5py = pytest.importorskip("h5py")
    root = folder / "scenes/ai_001_002"

    def store(name, array):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        with h5py.File(root / name, "w") as file:
            file.create_dataset("dataset", data=array, compression="gzip")

    store("_detail/cam_00/camera_keyframe_orientations.hdf5", poses[:, :3, :3])
    store("_detail/cam_00/camera_keyframe_positions.hdf5", poses[:, :3, 3] / metres_per_unit)
    for number, distance_m, radiance in zip(numbers, distances_m, radiances, strict=True):
        store(f"images/scene_cam_00_geometry_hdf5/frame.{number:04d}.depth_meters.hdf5", distance_m.astype("f2"))
        store(f"images/scene_cam_00_final_hdf5/frame.{number:04d}.color.hdf5", radiance.astype("f2"))
    scene = ["parameter_name,parameter_value", f"meters_per_asset_unit,{metres_per_unit}"]
    save_text(root / "_detail/metadata_scene.csv", scene)
    height, width = distances_m[0].shape
    header = "scene_name,settings_output_img_height,settings_output_img_width,settings_units_info_meters_scale,white,"
    header += ",".join(f"M_cam_from_uv_{row}{column}" for row in range(3) for column in range(3))
    row = f'{root.name},{height}.0,{width}.0,{metres_per_unit},"Color(1, 1, 1)",{words(rays_from_uv, ",")}'
    save_text(folder / "metadata_camera_parameters.csv", [header, row])
    return root


def write_replica(frames, folder):
    for index, frame in enumerate(frames):
        save(folder / f"results/frame{index:06d}.jpg", frame.color)
        save(folder / f"results/depth{index:06d}.png", as_units(frame.depth, 6553.5))
    save_text(folder / "traj.txt", [words(frame.camera.world_from_camera) for frame in frames])
    return folder


def write_tum(frames, folder, sensor="freiburg3"):
    comments = ["# made for a test", f"# file: 'rgbd_dataset_{sensor}_room.bag'"]
    times = [f"{1305031000 + frame.timestamp:.6f}" for frame in frames]
    for time, frame in zip(times, frames, strict=True):
        save(folder / f"depth/{time}.png", as_units(frame.depth, 5000))
        save(folder / f"rgb/{time}.png", frame.color)
    for kind in ("depth", "rgb"):
        save_text(folder / f"{kind}.txt", [*comments, "# timestamp filename", *(f"{t} {kind}/{t}.png" for t in times)])
    poses = [tum_line(time, frame.camera.world_from_camera) for time, frame in zip(times, frames, strict=True)]
    save_text(folder / "groundtruth.txt", [*comments, "# timestamp tx ty tz qx qy qz qw", *poses])
    return folder


def write_icl_nuim(frames, folder):
    """Poses with y up in both the camera and the world. As in the data set, image 0 has none."""
    flip = np.diag([1, -1, 1, 1])
    for index, frame in enumerate([frames[0], *frames]):
        save(folder / f"depth/{index}.png", as_units(frame.depth, 5000))
        save(folder / f"rgb/{index}.png", frame.color)
    save_text(folder / "associations.txt", [f"{i} depth/{i}.png {i} rgb/{i}.png" for i in range(len(frames) + 1)])
    poses = [tum_line(index, flip @ frame.camera.world_from_camera @ flip) for index, frame in enumerate(frames, 1)]
    save_text(folder / "livingRoom0.gt.freiburg", poses)
    return folder


def write_scannet(frames, folder, numbers=None):
    for number, frame in zip(numbers or range(len(frames)), frames, strict=True):
        save(folder / f"color/{number}.jpg", frame.color)
        save(folder / f"depth/{number}.png", as_units(frame.depth))
        save_text(folder / f"pose/{number}.txt", matrix_lines(frame.camera.world_from_camera))
    for stream, camera in (("depth", frames[0].camera), ("color", frames[0].color_camera or frames[0].camera)):
        padded = np.eye(4)
        padded[:3, :3] = camera.K
        save_text(folder / f"intrinsic/intrinsic_{stream}.txt", matrix_lines(padded))
        save_text(folder / f"intrinsic/extrinsic_{stream}.txt", matrix_lines(np.eye(4)))
    return folder


def write_seven_scenes(frames, folder, sequence="seq-01"):
    for index, frame in enumerate(frames):
        stem, units = f"{sequence}/frame-{index:06d}", as_units(frame.depth)
        save(folder / f"{stem}.color.png", frame.color)
        save(folder / f"{stem}.depth.png", np.where(units == 0, 65535, units).astype(np.uint16))
        rows = matrix_lines(frame.camera.world_from_camera, "\t ")
        save_text(folder / f"{stem}.pose.txt", [row + "\t" for row in rows])
    return folder


def write_3dmatch(frames, folder):
    save_text(folder / "camera-intrinsics.txt", matrix_lines(frames[0].camera.K))
    return write_seven_scenes(frames, folder)


def write_redwood(frames, folder):
    lines = []
    for index, frame in enumerate(frames):
        save(folder / f"image/{index:05d}.jpg", frame.color)
        save(folder / f"depth/{index:05d}.png", as_units(frame.depth))
        lines += [f"{index}\t{index}\t{index + 1}", *matrix_lines(frame.camera.world_from_camera)]
    save_text(folder / "trajectory.log", lines)
    return folder


def write_folder(frames, folder):
    for index, frame in enumerate(frames):
        save(folder / f"color/rgb_{index}.png", frame.color)
        save(folder / f"depth/depth_{index:03d}.png", as_units(frame.depth))
    save_text(folder / "poses.txt", [tum_line(i, frame.camera.world_from_camera) for i, frame in enumerate(frames)])
    save_text(folder / "intrinsics.txt", matrix_lines(frames[0].camera.K))
    return folder
