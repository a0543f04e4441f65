//! The call to the parser: its options, its limits and its errors.

use std::borrow::Cow;
use std::sync::Arc;

use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::granit_parser::{ErrorKind, ScanError};
use serde_saphyr::{
    DuplicateKeyPolicy, Error, ExternalMessageSource, MergeKeyPolicy, NonFiniteFloatPolicy, Options,
    UserMessageFormatter,
};

use super::setting::{Setting, Shape};
use crate::config::problems::ConfigError;

pub struct Document<'t> {
    /// What messages call it.
    pub name: Arc<str>,
    pub text: Cow<'t, str>,
}

impl<'t> Document<'t> {
    pub fn new(name: impl Into<Arc<str>>, text: &'t str) -> Self {
        // These end a line in YAML 1.1, which onionbalance reads, and not in YAML 1.2.
        const LINE_ENDS: [&str; 3] = ["\u{85}", "\u{2028}", "\u{2029}"];
        let mut text = Cow::Borrowed(text);
        for line_end in LINE_ENDS {
            if text.contains(line_end) {
                text = text.replace(line_end, "\n").into();
            }
        }
        Self { name: name.into(), text }
    }

    pub fn parse<T: Shape>(&self) -> Result<Setting<T>, ConfigError> {
        serde_saphyr::from_str_with_options(&self.text, options()).map_err(|error| {
            ConfigError(format!("{} is not valid YAML or JSON: {}", self.name, self.explain(&error)))
        })
    }

    fn explain(&self, error: &Error) -> String {
        if let Error::AliasError { error, .. } = error {
            return self.explain(error);
        }
        let line = error.location().map_or(1, |location| location.line());
        if let Some(excess) = excess(error) {
            return format!("by line {line} it has {excess}; check that it is the right file");
        }
        let line_text = self.text.lines().nth(line.saturating_sub(1) as usize).unwrap_or_default();
        let cure = match error {
            Error::MultipleDocuments { .. } => "remove the `---` between its parts",
            Error::UnknownAnchor { .. } | Error::RecursiveReferencesRequireWeakTypes { .. } => {
                "put a value that starts with `*` in quotes, or define its anchor above"
            }
            Error::UnsupportedTag { .. }
            | Error::InvalidScalar { .. }
            | Error::TaggedScalarCannotDeserializeIntoString { .. } => "remove the `!` tag there",
            _ if line_text.contains('\t') => "indent with spaces, not tabs",
            _ => "check the indentation, colons, quotes and brackets there",
        };
        format!("{:.300}; {cure}", error.render_with_formatter(&UserMessageFormatter))
    }
}

fn options() -> Options {
    serde_saphyr::options! {
        // `mapping` does both, since the parser would let the first `<<` win and would not tell of a repeated key.
        duplicate_keys: DuplicateKeyPolicy::PassThrough,
        merge_keys: MergeKeyPolicy::AsOrdinary,
        // A scalar that might not be meant as a number or a boolean stays text.
        strict_booleans: true,
        leading_zero_numbers_as_strings: true,
        underscored_numbers_as_strings: true,
        non_finite_float_policy: NonFiniteFloatPolicy::PassThrough,
        ignore_binary_tag_for_string: true,
        bom_inside_document_as_content: true,
        emit_comments: false,
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            flow_nesting_limit: MAX_DEPTH,
            max_nodes: MAX_VALUES,
            max_total_scalar_bytes: MAX_BYTES,
            // Each of these comes with a value, so the limit on values bounds them.
            max_events: usize::MAX,
            max_aliases: usize::MAX,
            max_anchors: usize::MAX,
            enforce_alias_anchor_ratio: false,
        },
    }
}

/// What the document has too much of, if that is the error.
fn excess(error: &Error) -> Option<String> {
    let too_deep = || format!("over {MAX_DEPTH} levels of nesting");
    match error {
        Error::Budget { breach: BudgetBreach::Depth { .. }, .. } => Some(too_deep()),
        Error::Budget { .. } | Error::AliasReplayLimitExceeded { .. } => {
            Some(format!("over {MAX_VALUES} values or {} MiB once its aliases are expanded", MAX_BYTES >> 20))
        }
        _ => match scan_error(error)?.kind() {
            ErrorKind::RecursionLimitExceeded => Some(too_deep()),
            ErrorKind::DirectiveByteLimitExceeded { limit } => {
                Some(format!("a %TAG or other directive of over {limit} bytes"))
            }
            _ => None,
        },
    }
}

fn scan_error(error: &Error) -> Option<&ScanError> {
    let Error::ExternalMessage { source, .. } = error else { return None };
    let ExternalMessageSource::Parser(scan_error) = source.as_ref() else { return None };
    Some(scan_error)
}

const MAX_DEPTH: usize = 128;
/// About five times what 10,000 services of three named backends have.
const MAX_VALUES: usize = 1_000_000;
const MAX_BYTES: usize = 64 << 20;
