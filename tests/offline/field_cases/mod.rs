//! Keys, addresses, variables and lists, in the forms in which operators really keep them.

mod backups;
mod client_files;
mod files;
mod key_files;
mod key_forms;
mod key_neighbours;
mod limited_tor;
mod list_folders;
mod list_lines;
mod mounts;
mod tor_addresses;
mod variables;
mod yaml_text;
