"""Cameras, frames, warps and hole filling."""
