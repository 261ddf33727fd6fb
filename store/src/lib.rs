//! driftlog's append-only, hash-chained log.
