"""Makes a student smaller for real. `survey` weighs its units, `selection` picks some, `surgery` cuts."""
