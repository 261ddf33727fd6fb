//! driftlog's specs, events, state and decisions, free of I/O.
