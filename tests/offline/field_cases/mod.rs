//! Keys, addresses, variables and lists, in the forms in which operators really keep them.

mod backups;
mod files;
