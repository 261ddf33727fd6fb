//! Real faults, each against a standalone daemon and against the operator. `scripts/trials` runs them.

mod disk;
mod kills;
mod outages;
mod real_timing;
mod soak;
mod subject;

#[allow(dead_code, reason = "the end-to-end tests use the rest")]
#[path = "../e2e/operator_rig.rs"]
mod operator_rig;
#[allow(dead_code, reason = "the end-to-end tests use the rest")]
#[path = "../e2e/rig.rs"]
mod rig;
#[allow(dead_code, reason = "the end-to-end tests use the rest")]
#[path = "../e2e/workloads.rs"]
mod workloads;

/// Makes two tests of `async fn NAME(mode: Mode)`.
#[macro_export]
macro_rules! in_both_modes {
    ($name:ident) => {
        mod $name {
            #[tokio::test(flavor = "multi_thread")]
            async fn standalone() {
                super::$name($crate::subject::Mode::Standalone).await;
            }

            #[tokio::test(flavor = "multi_thread")]
            async fn operator() {
                super::$name($crate::subject::Mode::Operator).await;
            }
        }
    };
}
