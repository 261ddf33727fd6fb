//! The arguments of the commands that read or serve the past.

use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use driftlog_engine::report::audit::{Moment, NoticeKind};
use driftlog_handlers::{server::WebhookFormat, typed_moment};

use super::{MOMENTS, Scope};

#[derive(clap::Args)]
#[command(after_help = MOMENTS)]
pub struct History {
    #[command(flatten)]
    pub scope: Scope,
    /// Only this node
    #[arg(long)]
    pub node: Option<String>,
    /// Only the event types that begin with these names, such as hold,StepFailed; `outside` is what driftlog did not do
    #[arg(long, value_delimiter = ',')]
    pub kind: Vec<String>,
    /// Only this operation or signal
    #[arg(long)]
    pub operation: Option<String>,
    /// From this moment on
    #[arg(long, value_name = "MOMENT", value_parser = typed_moment)]
    pub since: Option<Moment>,
    /// Up to this moment
    #[arg(long, value_name = "MOMENT", value_parser = typed_moment, conflicts_with = "follow")]
    pub until: Option<Moment>,
    /// Only the newest N records, 10000 at most
    #[arg(long, short = 'n', value_name = "N")]
    pub last: Option<usize>,
    /// Go on printing new records; JSON then comes one record a line
    #[arg(long, conflicts_with = "file")]
    pub follow: bool,
}

#[derive(clap::Args)]
pub struct Listen {
    /// Where the page is served; any address but loopback needs --token-file [default: 127.0.0.1:7878, or a free port]
    #[arg(long, value_name = "ADDRESS:PORT")]
    pub listen: Option<std::net::SocketAddr>,
    /// A file with the token that readers must give [default: a random one, kept in LOG/token]
    #[arg(long, env = "DRIFTLOG_TOKEN_FILE", value_name = "FILE")]
    pub token_file: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct Servers {
    #[command(flatten)]
    pub listen: Listen,
    /// Serve no page, and no metrics with it
    #[arg(long, conflicts_with = "listen")]
    pub no_page: bool,
    /// A URL that gets a notice when an operation starts or ends, and whenever a person is needed
    #[arg(long, env = "DRIFTLOG_WEBHOOK", hide_env_values = true, value_name = "URL")]
    pub webhook: Option<String>,
    /// The format of the webhook's notices
    #[arg(long, default_value = "json", value_parser = PossibleValuesParser::new(WebhookFormat::NAMES).try_map(|name| name.parse::<WebhookFormat>()))]
    pub webhook_format: WebhookFormat,
    /// The kinds of notice that the webhook gets [default: all but backup]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = PossibleValuesParser::new(NoticeKind::NAMES).try_map(|name| name.parse::<NoticeKind>()))]
    pub webhook_events: Vec<NoticeKind>,
}
