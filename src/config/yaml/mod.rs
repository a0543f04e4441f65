//! YAML and JSON into structs through serde-saphyr, with the leniency of onionbalance's YAML library.
//!
//! Only broken syntax and excess size fail here. A value of the wrong shape, an unknown key and a repeated key are
//! recorded with their lines, for `scope` to put into words.

mod document;
mod keys;
mod leniency;
mod mapping;
mod setting;

pub(super) use document::Document;
pub(super) use keys::{RESTRICTION, is_near};
pub(super) use mapping::{Entries, Keys, Mapping, Meaning, Overlay, overlay};
pub(super) use setting::{Number, Scalar, Setting, Shape, Single, Text, Value};
