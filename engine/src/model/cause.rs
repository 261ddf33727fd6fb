//! An error of any type that can be stored, cloned and compared. Handlers pass their errors to the engine as one.

use std::{error::Error, fmt, ops::Deref, sync::Arc};

use super::clip;

#[derive(Clone, Debug)]
pub struct Cause(Arc<dyn Error + Send + Sync>);

#[derive(Debug, thiserror::Error)]
#[error("{}", clip(&format!("{place}: {source}")))]
struct At {
    place: String,
    source: Cause,
}

impl Cause {
    /// An error together with the file, object or field that it is about.
    pub fn at(place: impl fmt::Display, source: impl Into<Self>) -> Self {
        At { place: place.to_string(), source: source.into() }.into()
    }
}

impl<E: Error + Send + Sync + 'static> From<E> for Cause {
    fn from(error: E) -> Self {
        Self(Arc::new(error))
    }
}

impl From<Cause> for Box<dyn Error + Send + Sync> {
    fn from(cause: Cause) -> Self {
        Box::new(cause.0)
    }
}

impl Deref for Cause {
    type Target = dyn Error + Send + Sync;

    fn deref(&self) -> &Self::Target {
        &*self.0
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Each try makes a new error. Two with the same message are equal, so that the same failure is not a change.
impl PartialEq for Cause {
    fn eq(&self, other: &Self) -> bool {
        self.to_string() == other.to_string()
    }
}

impl Eq for Cause {}

#[cfg(test)]
mod tests {
    use std::io::{self, ErrorKind::*};

    use super::*;

    #[test]
    fn the_same_failure_is_equal_and_keeps_its_source() {
        let failure = |file, kind| Cause::at(file, io::Error::from(kind));
        assert_eq!(failure("a", NotFound), failure("a", NotFound));
        assert_ne!(failure("a", NotFound), failure("b", NotFound));
        assert_ne!(failure("a", NotFound), failure("a", TimedOut));
        let kind =
            failure("a", NotFound).source().and_then(|source| source.downcast_ref()).map(io::Error::kind);
        assert_eq!(kind, Some(NotFound));
    }
}
