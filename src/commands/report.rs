//! `driftlog report`: the operations and outside changes of a period, as a document.

use std::io::{self, Write};

use driftlog_engine::report::audit::{DocumentFormat, Moment, Query, Report};

use super::audit::unless_damaged;
use crate::{
    args::Scope,
    exit::{Answer, Outcome},
    output::{Format, Output},
};

pub fn report(scope: Scope, since: Option<Moment>, until: Option<Moment>, output: Output) -> Outcome {
    let (source, cluster) = scope.connect()?;
    let query = Query::Report { cluster, since, until, format: None, zone: None };
    let report: Report = source.query(&query)?;
    let write = |format| io::stdout().write_all(report.write(format, &chrono::Local).as_bytes());
    match output {
        Output::Json => Format::Json.print(&report, Vec::new)?,
        Output::Csv => write(DocumentFormat::Csv)?,
        Output::Text | Output::Markdown => write(DocumentFormat::Markdown)?,
    }
    unless_damaged(&source, Answer::Yes)
}
