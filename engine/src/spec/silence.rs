//! Alertmanager silences, which are held while a node is out of service.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{SpecError, ensure};
use crate::model::{Cause, Span, clip};

/// In a matcher's value, this stands for the name of the node that is out.
const NODE: &str = "{node}";
const MAX_SILENCES: usize = 20;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Silence {
    /// The Alertmanager, such as http://alertmanager:9093. It is recorded in the log, so it may hold no password.
    pub url: String,
    /// The alerts to silence, such as alertname=~"Ceph.*". All must match. {node} stands for the node's name.
    #[schemars(length(min = 1))]
    pub matchers: Vec<String>,
    /// How long the silence lasts after driftlog last renewed it, and so how long it outlives a dead driftlog.
    #[serde(default = "Silence::default_duration")]
    pub duration: Span,
}

/// A matcher as Alertmanager's API has it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Matcher {
    pub name: String,
    pub value: String,
    pub is_regex: bool,
    pub is_equal: bool,
}

#[derive(Debug, PartialEq, thiserror::Error)]
enum MatcherError {
    #[error("write a label, then =, !=, =~ or !~, then a value, as in alertname=~\"Ceph.*\"")]
    Form,
    #[error("a quote is missing, or there is text after the value; give each matcher as an entry of its own")]
    Quotes,
}

impl Silence {
    /// Longer than a reboot, since driftlog may be running on the node that is out.
    fn default_duration() -> Span {
        Span::seconds(20 * 60)
    }

    pub(crate) fn matchers_for(&self, node: &str) -> Vec<Matcher> {
        let matchers = self.matchers.iter().filter_map(|text| Matcher::parse(text).ok());
        let fill_in = |matcher: Matcher| {
            // A dot is the only character of a node's name that means something in a regular expression.
            let name = if matcher.is_regex { node.replace('.', r"\.") } else { node.to_owned() };
            Matcher { value: matcher.value.replace(NODE, &name), ..matcher }
        };
        matchers.map(fill_in).collect()
    }

    pub(super) fn validate_all(silences: &[Self]) -> Result<(), SpecError> {
        let most = format!("has more than the limit of {MAX_SILENCES} entries");
        ensure(silences.len() <= MAX_SILENCES, "silences", &most)?;
        silences.iter().enumerate().try_for_each(|(at, silence)| silence.validate(&format!("silences[{at}]")))
    }

    fn validate(&self, at: &str) -> Result<(), SpecError> {
        let rest = ["http://", "https://"].iter().find_map(|scheme| self.url.strip_prefix(scheme));
        let (host, url) =
            (rest.and_then(|rest| rest.split('/').next()).unwrap_or_default(), format!("{at}.url"));
        ensure(!host.is_empty(), &url, "must be a URL that begins with http:// or https://")?;
        ensure(!host.contains('@'), &url, "may hold no user or password, because the log records it")?;
        ensure(
            !self.url.contains(['?', '#', ' ']),
            &url,
            "must be only the Alertmanager's address and path",
        )?;
        ensure(self.duration >= Span::seconds(2), &format!("{at}.duration"), "must be 2s or more")?;
        let mut narrows = false;
        for (index, text) in self.matchers.iter().enumerate() {
            let matcher = Matcher::parse(text).map_err(|why| Cause::at(format!("`{}`", clip(text)), why));
            let matcher = matcher.map_err(SpecError::at(format!("{at}.matchers[{index}]")))?;
            let matches_empty = matcher.value.is_empty() || (matcher.is_regex && matcher.value == ".*");
            narrows |= matcher.is_equal && !matches_empty;
        }
        let why = "needs a matcher with = or =~ that does not match every alert";
        ensure(narrows, &format!("{at}.matchers"), why)
    }
}

impl Matcher {
    fn parse(text: &str) -> Result<Self, MatcherError> {
        let (name, rest) = text.split_at(text.find(['=', '!']).ok_or(MatcherError::Form)?);
        let name = name.trim();
        let is_label = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let operator = ["=~", "!~", "!=", "="].into_iter().find(|operator| rest.starts_with(operator));
        let operator = operator.filter(|_| is_label && !name.is_empty()).ok_or(MatcherError::Form)?;
        let value = rest[operator.len()..].trim();
        let value = match value.strip_prefix('"') {
            Some(quoted) => unquote(quoted)?,
            None if value.contains(['"', '\'', ',', '=']) => return Err(MatcherError::Quotes),
            None => value.to_owned(),
        };
        let (is_regex, is_equal) = (operator.ends_with('~'), operator.starts_with('='));
        Ok(Self { name: name.to_owned(), value, is_regex, is_equal })
    }
}

/// `text` begins after the opening quote. As in Alertmanager, a backslash before any other character stays.
fn unquote(text: &str) -> Result<String, MatcherError> {
    let (mut value, mut chars) = (String::new(), text.chars());
    loop {
        match chars.next().ok_or(MatcherError::Quotes)? {
            '"' if chars.as_str().is_empty() => return Ok(value),
            '"' => return Err(MatcherError::Quotes),
            '\\' => match chars.next().ok_or(MatcherError::Quotes)? {
                'n' => value.push('\n'),
                escaped @ ('"' | '\\') => value.push(escaped),
                other => value.extend(['\\', other]),
            },
            other => value.push(other),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn silence(url: &str, matchers: &[&str]) -> Silence {
        let matchers = matchers.iter().map(|text| (*text).to_owned()).collect();
        Silence { url: url.into(), matchers, duration: Silence::default_duration() }
    }

    #[test]
    fn matchers_are_read_as_in_alertmanager_and_get_the_nodes_name() {
        for (text, name, value, is_regex, is_equal) in [
            (r#"alertname=~"Ceph.*""#, "alertname", "Ceph.*", true, true),
            (" node = {node} ", "node", "a.lan", false, true),
            (r#"instance=~"{node}:\d+""#, "instance", r"a\.lan:\d+", true, true),
            (r#"team!="a \"b\", c""#, "team", r#"a "b", c"#, false, false),
            ("severity!~critical", "severity", "critical", true, false),
        ] {
            let expected = Matcher { name: name.into(), value: value.into(), is_regex, is_equal };
            assert_eq!(silence("", &[text]).matchers_for("a.lan"), [expected]);
        }
    }

    #[test]
    fn a_silence_that_would_not_work_or_would_hide_everything_is_refused() {
        let field = |url, matchers| {
            silence(url, matchers)
                .validate("s")
                .err()
                .map(|(SpecError::BreaksRule { field, .. } | SpecError::Unusable { field, .. })| field)
        };
        assert_eq!(field("https://am:9093/prefix/", &["a=b", "c!=d"]), None);
        for url in ["am:9093", "http://", "http://ann:secret@am", "http://am?token=secret"] {
            assert_eq!(field(url, &["a=b"]).unwrap(), "s.url", "{url}");
        }
        for text in [&["Ceph"], &["=b"], &["a!b"], &["a=\"b"], &["a=b,c=d"], &["{a=\"b\"}"], &["a='b'"]] {
            assert_eq!(field("http://am", text).unwrap(), "s.matchers[0]", "{text:?}");
        }
        for matchers in [&[][..], &["a!=b"], &["a=~\".*\""]] {
            assert_eq!(field("http://am", matchers).unwrap(), "s.matchers", "{matchers:?}");
        }
    }
}
