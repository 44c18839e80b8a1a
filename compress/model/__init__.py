"""The one student class and its parts. `config` and `shapes` import no torch."""
