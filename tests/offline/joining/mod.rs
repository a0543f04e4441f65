//! Each side of the join connection, against a scripted other side.

mod backends_port;
mod discover;
mod settings;
