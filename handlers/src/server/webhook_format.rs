//! What each kind of receiver is sent for a notice.

use base64::{Engine, prelude::BASE64_STANDARD};
use driftlog_engine::{
    log::shortened_message,
    report::audit::{Notice, NoticeKind},
};
use reqwest::RequestBuilder;
use serde_json::json;

/// Discord refuses a longer `content`. A limit in bytes also keeps this limit in characters.
const DISCORD_CHARACTERS: usize = 2000;
/// The message flag SUPPRESS_EMBEDS, so that a URL in a message gets no preview.
const DISCORD_NO_PREVIEWS: u32 = 1 << 2;
/// ntfy turns a longer message into an attachment.
const NTFY_BYTES: usize = 4095;

#[derive(Clone, Copy, Debug, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "lowercase")]
pub enum WebhookFormat {
    Json,
    Slack,
    Discord,
    Ntfy,
}

impl WebhookFormat {
    pub const NAMES: &[&str] = <Self as strum::VariantNames>::VARIANTS;

    /// Adds the notice to a POST to the webhook's URL.
    pub(super) fn fill(self, post: RequestBuilder, log_id: &str, notice: &Notice) -> RequestBuilder {
        let title = format!("{} {}", notice.cluster, notice.event.headline());
        let line = format!("{title}: {}", notice.message);
        match self {
            Self::Json => {
                let mut body = json!(notice);
                body["logId"] = log_id.into();
                post.json(&body)
            }
            // Slack must not turn a name in the message into a link or a mention.
            Self::Slack => post.json(&json!({
                "text": line.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('@', "@\u{200b}"),
            })),
            // Without `wait`, Discord reports success even for a message that it does not save.
            Self::Discord => post.query(&[("wait", "true")]).json(&json!({
                "content": shortened_message(&escape_markdown(&line), DISCORD_CHARACTERS),
                "allowed_mentions": {"parse": []},
                "flags": DISCORD_NO_PREVIEWS,
            })),
            Self::Ntfy => {
                let is_urgent = matches!(
                    notice.event,
                    NoticeKind::NeedsPerson | NoticeKind::HeldTooLong | NoticeKind::DrainBlocked
                );
                post.header("Title", header_text(title))
                    .header("Priority", if is_urgent { "high" } else { "default" })
                    .header("Tags", notice.event.to_string())
                    .header("Content-Type", "text/plain; charset=utf-8")
                    .body(shortened_message(&notice.message, NTFY_BYTES))
            }
        }
    }
}

/// Text between backticks is shown as code and stays as it is, so that a command in it can be pasted.
fn escape_markdown(text: &str) -> String {
    let (mut escaped, mut rest) = (String::new(), text);
    while let Some(first) = rest.chars().next() {
        let code = rest.strip_prefix('`').and_then(|after| after.find('`')).filter(|length| *length > 0);
        if code.is_none() && r"\*_~|`[]<>".contains(first) {
            escaped.push('\\');
        }
        let (taken, after) = rest.split_at(code.map_or(first.len_utf8(), |length| length + 2));
        escaped.push_str(taken);
        rest = after;
    }
    escaped
}

/// ntfy reads anything else than ASCII in the encoding of RFC 2047.
fn header_text(text: String) -> String {
    let is_plain = text.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic());
    if is_plain { text } else { format!("=?UTF-8?B?{}?=", BASE64_STANDARD.encode(text)) }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::clients::http;

    fn sent(format: WebhookFormat, message: &str) -> (reqwest::Request, String) {
        let notice = Notice {
            event: NoticeKind::NeedsPerson,
            seq: 7,
            time: Default::default(),
            cluster: "küche".into(),
            operation: None,
            node: None,
            record_type: "HoldStarted",
            message: message.into(),
        };
        let url = http::parse_url("http://localhost/hook?thread_id=1").unwrap();
        let post = http::client_for(&url).build().unwrap().post(url);
        let request = format.fill(post, "log", &notice).build().unwrap();
        let body = String::from_utf8(request.body().unwrap().as_bytes().unwrap().to_vec()).unwrap();
        (request, body)
    }

    #[test]
    fn discord_gets_plain_text_within_its_limit_and_mentions_nobody() {
        let content = |body: &str| serde_json::from_str::<Value>(body).unwrap()["content"].take();
        let (request, body) = sent(WebhookFormat::Discord, "[a](b) *c* `driftlog x_y` @everyone `");
        assert_eq!(request.url().query(), Some("thread_id=1&wait=true"));
        assert!(content(&body).as_str().unwrap().ends_with(r": \[a\](b) \*c\* `driftlog x_y` @everyone \`"));
        assert_eq!(serde_json::from_str::<Value>(&body).unwrap()["allowed_mentions"], json!({"parse": []}));
        let (_, body) = sent(WebhookFormat::Discord, &"*é".repeat(3000));
        assert!((1000..=2000).contains(&content(&body).as_str().unwrap().chars().count()));
    }

    #[test]
    fn ntfy_gets_the_message_as_the_body_and_the_rest_in_headers() {
        let (request, body) = sent(WebhookFormat::Ntfy, &"é".repeat(3000));
        assert!(body.starts_with('é') && body.len() < 4096);
        let header = |name: &str| request.headers()[name].to_str().unwrap();
        assert_eq!((header("priority"), header("tags")), ("high", "needsPerson"));
        let title = header("title").strip_prefix("=?UTF-8?B?").unwrap().strip_suffix("?=").unwrap();
        assert!(BASE64_STANDARD.decode(title).unwrap().starts_with("küche ".as_bytes()));
    }
}
