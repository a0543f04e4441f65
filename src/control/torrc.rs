//! Reads the file of `--torrc` as tor would, to refuse the lines that our own tor must not be given.

use std::fs;
use std::path::{Path, PathBuf};

use crate::config::{decode_text, read_file};

const LARGEST_FILE: u64 = 1 << 20;
/// As in tor.
const DEEPEST_INCLUDE: usize = 31;

/// An option that a torrc must not set.
pub struct Forbidden {
    pub name: &'static str,
    /// What it would do, and the cure.
    pub why: &'static str,
}

/// The file's settings, with those of each `%include` in its place. The error names every forbidden line.
pub fn read_torrc(path: &Path, forbidden: &[Forbidden]) -> Result<String, String> {
    let mut reading = Reading { forbidden, settings: String::new(), refusals: Vec::new() };
    reading.add_file(path, 0)?;
    if reading.refusals.is_empty() {
        return Ok(reading.settings);
    }
    Err(format!("cannot use the torrc: {}", reading.refusals.join(". ")))
}

struct Reading<'a> {
    forbidden: &'a [Forbidden],
    settings: String,
    refusals: Vec<String>,
}

impl Reading<'_> {
    fn add_file(&mut self, path: &Path, depth: usize) -> Result<(), String> {
        let shown = path.display();
        let bytes =
            read_file(path, LARGEST_FILE).map_err(|why| format!("cannot read the torrc {shown}: {why}"))?;
        for Entry { line, name, value, text } in entries(&decode_text(&bytes)) {
            let place = format!("{shown}, line {line}");
            if name != "%include" {
                self.refusals.extend(self.objection_to(&name).map(|why| format!("{place}: `{name}` {why}")));
                self.settings += &text;
                continue;
            }
            let unusable = |why: String| format!("cannot use the torrc: {place}: `%include` {why}");
            if depth == DEEPEST_INCLUDE {
                return Err(unusable("goes too deep; check that no file includes itself".to_owned()));
            }
            for file in included_files(&value).map_err(unusable)? {
                self.add_file(&file, depth + 1)?;
            }
        }
        Ok(())
    }

    /// tor takes a name in either case, and any beginning of one. `+` before it adds to an option, and `/` clears it.
    fn objection_to(&self, written: &str) -> Option<&'static str> {
        let name = written.strip_prefix(['+', '/']).unwrap_or(written).to_ascii_lowercase();
        let is_meant =
            |option: &&Forbidden| !name.is_empty() && option.name.to_ascii_lowercase().starts_with(&name);
        // tor keeps the options of all onion services in one list.
        let clears_services = written.starts_with('/') && name.starts_with("hiddenservice");
        let clearing =
            clears_services.then_some("clears the options of every onion service; remove the line");
        self.forbidden.iter().find(is_meant).map(|option| option.why).or(clearing)
    }
}

/// One option and its value.
struct Entry {
    line: usize,
    name: String,
    value: String,
    /// As written, with its last line end.
    text: String,
}

/// A value that is not quoted goes on after a line that ends with a backslash. Once it has, it also goes on after a
/// line with a comment.
fn entries(text: &str) -> Vec<Entry> {
    let is_space = |c: char| c.is_ascii_whitespace() || c == '\x0b';
    let mut entries = Vec::new();
    let mut lines = (1..).zip(text.lines());
    while let Some((line, first)) = lines.next() {
        let first = first.trim_start_matches(is_space);
        if first.is_empty() || first.starts_with('#') {
            continue;
        }
        let end = first.find(|c| is_space(c) || c == '#');
        let (name, rest) = first.split_at(end.unwrap_or(first.strip_suffix('\\').unwrap_or(first).len()));
        let mut rest = rest.trim_start_matches([' ', '\t']);
        let mut entry =
            Entry { line, name: name.to_owned(), value: String::new(), text: format!("{first}\n") };
        let mut is_continued = false;
        loop {
            let (part, goes_on) = match (rest.split_once('#'), rest.strip_suffix('\\')) {
                _ if !is_continued && rest.starts_with('"') => (rest, false),
                (Some((part, _comment)), _) => (part, is_continued),
                (None, Some(part)) => (part, true),
                (None, None) => (rest, false),
            };
            entry.value += part;
            if !goes_on {
                break;
            }
            // At the end of a file, an empty line keeps the value from going on into what is put after it.
            rest = lines.next().map_or("", |(_, next)| next);
            entry.text += &format!("{rest}\n");
            is_continued = true;
        }
        entries.push(entry);
    }
    entries
}

/// `value` is a file, a folder, or a pattern with `*` and `?` for some of either.
fn included_files(value: &str) -> Result<Vec<PathBuf>, String> {
    let pattern = match value.strip_prefix('"').and_then(|quoted| quoted.split_once('"')) {
        Some((path, _)) if path.contains('\\') => {
            return Err("has an escape; write the path without".to_owned());
        }
        Some((path, _)) => path,
        None => value.trim_end(),
    };
    let mut paths = vec![PathBuf::from(pattern)];
    if pattern.contains(['*', '?']) {
        let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
        let matches =
            glob::glob_with(pattern, options).map_err(|why| format!("has a faulty pattern: {why}"))?;
        paths = matches.collect::<Result<_, _>>().map_err(|why| format!("fails: {why}"))?;
    }
    let mut files = Vec::new();
    for path in paths {
        if path.is_dir() {
            files.extend(files_in(&path).map_err(|why| format!("cannot read {}: {why}", path.display()))?);
        } else {
            files.push(path);
        }
    }
    Ok(files)
}

fn files_in(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if !entry.file_name().as_encoded_bytes().starts_with(b".") && entry.path().is_file() {
            files.push(entry.path());
        }
    }
    files.sort();
    Ok(files)
}
