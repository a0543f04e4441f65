pub mod crypto;
pub mod descriptor;
pub mod directory;
pub mod encoding;
pub mod time;
