"""The compact model, and all that makes or measures smallness. Imports neither `distill` nor `decoct`."""
