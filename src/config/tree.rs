//! YAML or JSON text to a plain tree, read the way onionbalance's YAML library reads it.

use std::cell::Cell;
use std::fmt;

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use super::ConfigError;
use super::bounds::excess;

pub(super) struct Document<'t> {
    /// The file's name, for messages.
    origin: String,
    text: &'t str,
    pub root: Node,
}

#[derive(Debug)]
pub(super) struct Node {
    /// Its number in reading order, by which [`Document::at`] finds its line.
    ordinal: usize,
    pub value: Value,
}

#[derive(Debug)]
pub(super) enum Value {
    Null,
    Text(String),
    List(Vec<Node>),
    /// Keys are text. Merge keys are not yet resolved, and a key may occur twice.
    Map(Vec<(Node, Node)>),
}

impl Node {
    pub fn text(&self) -> Option<&str> {
        match &self.value {
            Value::Text(text) => Some(text),
            _ => None,
        }
    }
}

impl<'t> Document<'t> {
    pub fn parse(origin: String, text: &'t str) -> Result<Self, ConfigError> {
        if let Some(excess) = excess(text) {
            return Err(ConfigError(format!(
                "{origin} is not valid YAML or JSON: it has {excess}; {RIGHT_FILE}"
            )));
        }
        match read(text, None) {
            Ok(root) => Ok(Self { origin, text, root }),
            Err(error) => {
                let line = error.location().and_then(|at| text.lines().nth(at.line().saturating_sub(1)));
                let is_outsized =
                    [TOO_LARGE, "limit exceeded"].iter().any(|words| error.to_string().contains(words));
                let cure = match line {
                    _ if is_outsized => RIGHT_FILE,
                    Some(line) if line.contains('\t') => "indent with spaces, not tabs",
                    _ => "check the indentation, colons, quotes and brackets there",
                };
                Err(ConfigError(format!("{origin} is not valid YAML or JSON: {error}; {cure}")))
            }
        }
    }

    /// `message`, led by the file and the line of `node`.
    pub fn at(&self, node: &Node, message: impl fmt::Display) -> String {
        // serde_yaml gives positions only with errors, so read again and fail at that node.
        match read(self.text, Some(node.ordinal)).err().and_then(|error| error.location()) {
            Some(at) => format!("{}, line {}: {message}", self.origin, at.line()),
            None => format!("{}: {message}", self.origin),
        }
    }

    pub fn error(&self, node: &Node, message: impl fmt::Display) -> ConfigError {
        ConfigError(self.at(node, message))
    }
}

fn read(text: &str, stop_at: Option<usize>) -> Result<Node, serde_yaml::Error> {
    let progress = Progress { nodes: Cell::new(0), bytes: Cell::new(0), stop_at };
    Seed { progress: &progress, verbatim: false }.deserialize(serde_yaml::Deserializer::from_str(text))
}

struct Progress {
    nodes: Cell<usize>,
    bytes: Cell<usize>,
    stop_at: Option<usize>,
}

#[derive(Clone, Copy)]
struct Seed<'p> {
    progress: &'p Progress,
    /// Take a scalar as it is spelled, so that the name `1.10` does not become `1.1`.
    verbatim: bool,
}

impl Seed<'_> {
    fn count<E: de::Error>(self, bytes: usize) -> Result<usize, E> {
        let Progress { nodes, bytes: total, stop_at } = self.progress;
        let ordinal = nodes.replace(nodes.get() + 1);
        total.set(total.get() + bytes);
        if ordinal >= MAX_NODES || total.get() > MAX_BYTES || Some(ordinal) == *stop_at {
            return Err(E::custom(TOO_LARGE));
        }
        Ok(ordinal)
    }

    fn scalar<E: de::Error>(self, value: impl ToString) -> Result<Node, E> {
        let text = value.to_string();
        Ok(Node { ordinal: self.count(text.len())?, value: Value::Text(text) })
    }
}

impl<'de> DeserializeSeed<'de> for Seed<'_> {
    type Value = Node;

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<Node, D::Error> {
        if self.verbatim { input.deserialize_option(self) } else { input.deserialize_any(self) }
    }
}

macro_rules! visit_scalars {
    ($($method:ident: $type:ty),*) => {
        $(fn $method<E: de::Error>(self, value: $type) -> Result<Node, E> {
            self.scalar(value)
        })*
    };
}

impl<'de> Visitor<'de> for Seed<'_> {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.verbatim { "a single value" } else { "a value without a `!` tag" })
    }

    visit_scalars!(visit_str: &str, visit_bool: bool, visit_f64: f64, visit_i64: i64, visit_u64: u64);
    visit_scalars!(visit_i128: i128, visit_u128: u128);

    fn visit_unit<E: de::Error>(self) -> Result<Node, E> {
        Ok(Node { ordinal: self.count(0)?, value: Value::Null })
    }

    fn visit_none<E: de::Error>(self) -> Result<Node, E> {
        self.visit_unit()
    }

    fn visit_some<D: Deserializer<'de>>(self, input: D) -> Result<Node, D::Error> {
        input.deserialize_str(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut input: A) -> Result<Node, A::Error> {
        let (ordinal, mut items) = (self.count(0)?, Vec::new());
        while let Some(item) = input.next_element_seed(self)? {
            items.push(item);
        }
        Ok(Node { ordinal, value: Value::List(items) })
    }

    fn visit_map<A: MapAccess<'de>>(self, mut input: A) -> Result<Node, A::Error> {
        let (ordinal, mut entries) = (self.count(0)?, Vec::new());
        while let Some(key) = input.next_key_seed(Self { verbatim: true, ..self })? {
            let verbatim = matches!(key.text(), Some("name" | "address" | "key"));
            entries.push((key, input.next_value_seed(Self { verbatim, ..self })?));
        }
        Ok(Node { ordinal, value: Value::Map(entries) })
    }
}

const TOO_LARGE: &str = "it is too large once its aliases are expanded";
const RIGHT_FILE: &str = "check that it is the right file";
const MAX_NODES: usize = 1_000_000;
const MAX_BYTES: usize = 64 << 20;
