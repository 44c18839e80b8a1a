"""`decoct bench`: any mix of models, in each runtime. Imports torch only for a runtime that needs it."""
