"""Which student a run trains, and where its weights start."""
