"""Works out what results mean as a whole. The reports and the sign-off both read it."""
