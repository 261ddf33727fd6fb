//! The arguments that all orders share, and those of `upgrade`.

use super::{Operate, Target};

#[derive(clap::Args)]
pub struct Steer {
    /// Your reason, which is recorded in the history
    #[arg(long, value_name = "TEXT")]
    pub reason: Option<String>,
    #[command(flatten)]
    pub target: Target,
}

#[derive(clap::Args)]
pub struct Upgrade {
    /// A canary: only these nodes get the new Talos, and the others wait
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub nodes: Vec<String>,
    /// Do not wait for a maintenance window, this once
    #[arg(long)]
    pub now: bool,
    /// Your reason, which is recorded in the history
    #[arg(long, value_name = "TEXT")]
    pub reason: Option<String>,
    #[command(flatten)]
    pub operate: Operate,
}
