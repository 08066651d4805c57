"""The methods of the CAJU-3D reports, exactly: R7, CACHE, TTT, Core B, KFUSE and H-JEPA."""
