//! Parses scalars as Talos does: booleans, numbers, durations, sizes and addresses.

use std::{
    collections::BTreeMap,
    net::{IpAddr, SocketAddr},
};

use base64::prelude::*;

use super::{
    node::{Scalar, Style},
    schema::ScalarType,
};

const NANOS_PER_SECOND: u128 = 1_000_000_000;

/// The value of a scalar whose field has no known type, by YAML's own rules.
pub(super) fn untyped(scalar: &Scalar) -> Value {
    let text = &*scalar.text;
    match (scalar.style, text) {
        _ if scalar.is_null() => Value::Null,
        (Style::Binary, _) => Value::Binary(text.to_owned()),
        (Style::Plain, "true" | "True" | "TRUE") => Value::Bool(true),
        (Style::Plain, "false" | "False" | "FALSE") => Value::Bool(false),
        (Style::Plain, _) => number(text).map_or_else(|| Value::Text(text.to_owned()), Value::Number),
        _ => Value::Text(text.to_owned()),
    }
}

impl ScalarType {
    /// `None` if Talos would refuse the spelling.
    pub fn read(self, scalar: &Scalar) -> Option<Value> {
        let text = &*scalar.text;
        let string = |text: &str| Value::Text(text.to_owned());
        match self {
            _ if scalar.is_null() => Some(self.zero()),
            Self::Text | Self::Manifest if scalar.style == Style::Binary => Some(untyped(scalar)),
            Self::Bool => boolean(scalar).map(Value::Bool),
            Self::Number | Self::Mode => Some(untyped(scalar))
                .filter(|meaning| matches!(meaning, Value::Number(digits) if digits.parse::<i128>().is_ok())),
            Self::Duration => duration(text).map(Value::Text),
            _ if text.is_empty() => Some(self.zero()),
            Self::Text | Self::Action => Some(string(text)),
            Self::Manifest => Some(string(text.trim_start_matches(['\t', '\n', '\x0b', '\x0c', '\r']))),
            Self::Base64 => {
                let packed = text.replace(['\r', '\n'], "");
                BASE64_STANDARD.decode(&packed).is_ok().then_some(Value::Text(packed))
            }
            Self::Size => size(text),
            Self::Address => address(text).map(Value::Text),
            Self::Mac => Some(Value::Text(text.to_ascii_lowercase())),
            Self::Ports => ports(text).map(Value::Text),
        }
    }

    /// What the field holds when it is left out.
    pub fn zero(self) -> Value {
        match self {
            Self::Bool => Value::Bool(false),
            Self::Number | Self::Mode | Self::Size => Value::Number("0".to_owned()),
            Self::Duration => Value::Text("0s".to_owned()),
            Self::Action => Value::Text("accept".to_owned()),
            _ => Value::Text(String::new()),
        }
    }

    pub fn expectation(self) -> &'static str {
        match self {
            Self::Text | Self::Manifest | Self::Action | Self::Mac => "expected a string",
            Self::Base64 => "expected base64",
            Self::Bool => "expected true or false, without quotes",
            Self::Number => "expected a whole number, without quotes",
            Self::Mode => "expected a file mode such as 0o644, without quotes",
            Self::Duration => "expected a duration with its unit, such as 90s",
            Self::Size => "expected a size such as 10GiB",
            Self::Address => "expected an IP address",
            Self::Ports => "expected a port or a range such as 9100-9110",
        }
    }
}

fn boolean(scalar: &Scalar) -> Option<bool> {
    match (untyped(scalar), &*scalar.text) {
        (Value::Bool(value), _) => Some(value),
        (_, "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON") => Some(true),
        (_, "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF") => Some(false),
        _ => None,
    }
}

/// The decimal spelling of a YAML number.
fn number(text: &str) -> Option<String> {
    match text {
        ".inf" | ".Inf" | ".INF" | "+.inf" | "+.Inf" | "+.INF" => return Some("Infinity".to_owned()),
        "-.inf" | "-.Inf" | "-.INF" => return Some("-Infinity".to_owned()),
        ".nan" | ".NaN" | ".NAN" => return Some("NaN".to_owned()),
        _ if !text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) => return None,
        _ => {}
    }
    let bare = text.replace('_', "").to_ascii_lowercase();
    let float = || bare.parse::<f64>().ok().filter(|float| float.is_finite());
    // Adding zero turns -0 into 0.
    integer(&bare).map(|integer| integer.to_string()).or_else(|| Some((float()? + 0.0).to_string()))
}

fn integer(text: &str) -> Option<i128> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (radix, digits) = [(16, "0x"), (8, "0o"), (2, "0b"), (8, "0")]
        .into_iter()
        .find_map(|(radix, prefix)| Some((radix, unsigned.strip_prefix(prefix)?)))
        .filter(|_| unsigned != "0")
        .unwrap_or((10, unsigned));
    if digits.starts_with('+') {
        return None;
    }
    let magnitude = i128::from(u64::from_str_radix(digits, radix).ok()?);
    Some(if text.starts_with('-') { -magnitude } else { magnitude })
}

fn is_decimal(c: char) -> bool {
    c.is_ascii_digit() || c == '.'
}

/// A decimal such as `1.5` times a unit, rounded down.
fn scaled(decimal: &str, unit: u128) -> Option<u128> {
    let (whole, fraction) = decimal.split_once('.').unwrap_or((decimal, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    Some(digits.checked_mul(unit)? / 10u128.checked_pow(fraction.len().try_into().ok()?)?)
}

/// A Go duration such as `1h30m`, in seconds.
fn duration(text: &str) -> Option<String> {
    let mut rest = text.strip_prefix(['+', '-']).unwrap_or(text);
    let mut nanos = 0u128;
    if rest == "0" {
        rest = "0s";
    }
    loop {
        let (amount, tail) = rest.split_at(rest.find(|c| !is_decimal(c))?);
        let (unit, tail) = tail.split_at(tail.find(is_decimal).unwrap_or(tail.len()));
        let unit = match unit {
            "ns" => 1,
            "us" | "\u{b5}s" | "\u{3bc}s" => 1_000,
            "ms" => 1_000_000,
            "s" => NANOS_PER_SECOND,
            "m" => 60 * NANOS_PER_SECOND,
            "h" => 3600 * NANOS_PER_SECOND,
            _ => return None,
        };
        nanos = nanos.checked_add(scaled(amount, unit)?)?;
        rest = tail;
        if rest.is_empty() {
            break;
        }
    }
    let sign = if text.starts_with('-') && nanos > 0 { "-" } else { "" };
    let fraction = format!(".{:09}", nanos % NANOS_PER_SECOND);
    Some(format!("{sign}{}{}s", nanos / NANOS_PER_SECOND, fraction.trim_end_matches(['0', '.'])))
}

/// Bytes or a percentage. A negative size means all but that much.
fn size(text: &str) -> Option<Value> {
    let (sign, rest) = text.strip_prefix('-').map_or(("", text), |rest| ("-", rest));
    let rest = rest.replace(',', "").to_ascii_lowercase();
    let (amount, unit) = rest.split_at(rest.find(|c| !is_decimal(c)).unwrap_or(rest.len()));
    let unit = unit.trim();
    if unit == "%" {
        return Some(Value::Text(format!("{sign}{}%", amount.parse::<f64>().ok()?)));
    }
    let prefix = unit.strip_suffix('b').unwrap_or(unit);
    let (base, letter) = match prefix.strip_suffix('i') {
        Some(letter) if !letter.is_empty() => (1024u128, letter),
        _ => (1000, prefix),
    };
    let (power, _) = (0..).zip(["", "k", "m", "g", "t", "p", "e"]).find(|(_, known)| *known == letter)?;
    Some(Value::Number(format!("{sign}{}", scaled(amount, base.pow(power))?)))
}

/// An IP address, alone or with a prefix length, a zone or a port.
fn address(text: &str) -> Option<String> {
    if let Ok(socket) = text.parse::<SocketAddr>() {
        return Some(socket.to_string());
    }
    let (ip, suffix) = text.split_at(text.find(['/', '%']).unwrap_or(text.len()));
    if let Some(length) = suffix.strip_prefix('/') {
        length.parse::<u8>().ok()?;
    }
    Some(format!("{}{suffix}", ip.parse::<IpAddr>().ok()?))
}

fn ports(text: &str) -> Option<String> {
    let (low, high) = text.split_once('-').unwrap_or((text, text));
    Some(format!("{}-{}", low.parse::<u16>().ok()?, high.parse::<u16>().ok()?))
}

/// A value in canonical form. It displays as the text that is hashed, secrets included.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Value {
    Null,
    Bool(bool),
    Number(String),
    Text(String),
    /// The base64 of a string that is not UTF-8.
    Binary(String),
    List(Vec<Value>),
    Map(BTreeMap<String, Value>),
}

impl Scalar {
    /// A string, quoted if it would otherwise read as something else.
    pub fn string(text: &str) -> Self {
        let plain = Self::new(text, Style::Plain);
        if untyped(&plain).text().is_some() && text != "<<" {
            plain
        } else {
            Self { style: Style::DoubleQuoted, ..plain }
        }
    }
}
