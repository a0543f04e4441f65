//! No files of `src` import each other, directly or through others.
//!
//! A file imports another if any path in it leads there, whether in a `use`, in an expression or inside a macro. A
//! path to something that a `mod.rs` re-exports leads to that `mod.rs`, which in turn imports the file that defines
//! it. Declaring a module is not an import, and code under `#[cfg(test)]` does not count.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use proc_macro2::{Delimiter, TokenStream, TokenTree};

use crate::support::in_project;

/// The text of each file, by the path of its module, such as `crate::cli::args`.
type Sources = BTreeMap<String, String>;

#[test]
fn no_files_import_each_other() {
    let mut sources = Sources::new();
    read_folder(&in_project("src"), "crate", &mut sources);
    assert!(imports("crate::cli", &sources).contains("crate::cli::init"), "the scan finds what is there");
    let circles = circles(&sources);
    assert!(circles.is_empty(), "these import each other:\n{}", circles.join("\n"));
}

#[test]
fn a_circle_is_found_however_its_imports_are_written() {
    let circles_with = |text: &str| {
        let files = [
            ("crate::a", "mod b; mod c; pub use c::C;"),
            ("crate::a::b", text),
            ("crate::a::c", "use super::b::B;"),
        ];
        circles(&files.map(|(module, text)| (module.to_owned(), text.to_owned())).into())
    };
    for text in [
        "use super::c::C;",
        "use super::c as other;",
        "use crate::{a::{b::B, c::*}};",
        "fn f() { format!(\"{}\", self::super::c::C) }",
        "struct S { field: super::c::C }",
        "mod inline { use super::super::c::C; }",
        "#[cfg(test)] mod tests; use super::c::C;",
    ] {
        assert_eq!(circles_with(text), ["crate::a::b -> crate::a::c -> crate::a::b"], "{text}");
    }
    for text in ["use super::C;", "use super::*;", "use crate::a::{self};"] {
        assert_eq!(circles_with(text), ["crate::a -> crate::a::c -> crate::a::b -> crate::a"], "{text}");
    }
    for text in [
        "/// See [`super::c::C`].\nconst TEXT: &str = \"super::c::C\";",
        "#[cfg(test)] mod tests { use super::super::c::C; }",
        "use other_crate::c::C; pub(super) struct B; pub(in crate::a) struct D;",
    ] {
        assert_eq!(circles_with(text), [""; 0], "{text}");
    }
}

fn read_folder(folder: &Path, module: &str, sources: &mut Sources) {
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap();
        let child = format!("{module}::{name}");
        if path.is_dir() {
            read_folder(&path, &child, sources);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let own = if matches!(name, "mod" | "lib") { module.to_owned() } else { child };
            sources.insert(own, fs::read_to_string(&path).unwrap());
        }
    }
}

/// At least one circle from each group of files that import each other, written as `a -> b -> a`.
fn circles(sources: &Sources) -> Vec<String> {
    let imports = sources.keys().map(|module| (module.clone(), imports(module, sources))).collect();
    let mut search =
        Search { imports: &imports, trail: Vec::new(), visited: BTreeSet::new(), circles: Vec::new() };
    for module in sources.keys() {
        search.visit(module);
    }
    search.circles
}

/// A depth-first search, in which an import of a module on the trail closes a circle.
struct Search<'a> {
    imports: &'a BTreeMap<String, BTreeSet<String>>,
    trail: Vec<&'a str>,
    visited: BTreeSet<&'a str>,
    circles: Vec<String>,
}

impl<'a> Search<'a> {
    fn visit(&mut self, module: &'a str) {
        if let Some(start) = self.trail.iter().position(|earlier| *earlier == module) {
            let mut circle = self.trail[start..].to_vec();
            // It starts with its first name in the alphabet, wherever the search entered it.
            let first = (0..circle.len()).min_by_key(|&index| circle[index]).unwrap();
            circle.rotate_left(first);
            self.circles.push(format!("{} -> {}", circle.join(" -> "), circle[0]));
            return;
        }
        if !self.visited.insert(module) {
            return;
        }
        self.trail.push(module);
        for imported in &self.imports[module] {
            self.visit(imported);
        }
        self.trail.pop();
    }
}

/// The other files that the paths in one file lead to.
fn imports(module: &str, sources: &Sources) -> BTreeSet<String> {
    let mut paths = Vec::new();
    collect_paths(sources[module].parse().unwrap(), module, &mut paths);
    let mut files = BTreeSet::new();
    for path in &paths {
        // The file is the longest start of the path that names one.
        let mut start = path.as_str();
        while !sources.contains_key(start)
            && let Some((shorter, _)) = start.rsplit_once("::")
        {
            start = shorter;
        }
        if start != module && sources.contains_key(start) {
            files.insert(start.to_owned());
        }
    }
    files
}

/// Finds every path in code that stands in the module `scope`, and spells it out from `crate`. A path into another
/// crate comes out as a name within `scope`, and so leads to no other file.
fn collect_paths(code: TokenStream, scope: &str, paths: &mut Vec<String>) {
    let tokens = Vec::from_iter(code);
    let mut rest = &tokens[..];
    while let [first, after @ ..] = rest {
        rest = match (first, after) {
            (TokenTree::Punct(_), [TokenTree::Group(attribute), item @ ..])
                if is_cfg_test(attribute.stream()) =>
            {
                after_item(item)
            }
            (TokenTree::Ident(word), [TokenTree::Group(visibility), after @ ..])
                if word == "pub" && visibility.delimiter() == Delimiter::Parenthesis =>
            {
                after
            }
            (TokenTree::Ident(word), [TokenTree::Ident(name), TokenTree::Group(body), after @ ..])
                if word == "mod" =>
            {
                collect_paths(body.stream(), &format!("{scope}::{name}"), paths);
                after
            }
            (TokenTree::Ident(_), _) if after_colons(after).is_some() => read_path(rest, scope, paths),
            (TokenTree::Group(group), _) => {
                collect_paths(group.stream(), scope, paths);
                after
            }
            _ => after,
        };
    }
}

/// Reads one path, or one tree of them as in `a::{b, c::d}`, that starts from `base`. Returns the tokens after it.
fn read_path<'a>(tokens: &'a [TokenTree], base: &str, paths: &mut Vec<String>) -> &'a [TokenTree] {
    match tokens {
        [TokenTree::Ident(name), after @ ..] => {
            let path = match name.to_string().as_str() {
                "crate" => "crate".to_owned(),
                "self" => base.to_owned(),
                "super" => base.rsplit_once("::").unwrap().0.to_owned(),
                name => format!("{base}::{name}"),
            };
            if let Some(more) = after_colons(after) {
                return read_path(more, &path, paths);
            }
            paths.push(path);
            after
        }
        [TokenTree::Group(branches), after @ ..] => {
            let branches = Vec::from_iter(branches.stream());
            for branch in branches.split(|token| is_punct(token, ',')).filter(|branch| !branch.is_empty()) {
                read_path(branch, base, paths);
            }
            after
        }
        // A `*`, or the start of generic arguments.
        _ => {
            paths.push(base.to_owned());
            tokens
        }
    }
}

fn is_cfg_test(attribute: TokenStream) -> bool {
    attribute.to_string().replace(' ', "") == "cfg(test)"
}

/// An item ends with a semicolon or with a block.
fn after_item(tokens: &[TokenTree]) -> &[TokenTree] {
    let is_block =
        |token: &TokenTree| matches!(token, TokenTree::Group(group) if group.delimiter() == Delimiter::Brace);
    let end = tokens.iter().position(|token| is_punct(token, ';') || is_block(token));
    end.map_or(&[], |end| &tokens[end + 1..])
}

/// What follows `::`, if `tokens` start with that.
fn after_colons(tokens: &[TokenTree]) -> Option<&[TokenTree]> {
    match tokens {
        [first, second, after @ ..] if is_punct(first, ':') && is_punct(second, ':') => Some(after),
        _ => None,
    }
}

fn is_punct(token: &TokenTree, wanted: char) -> bool {
    matches!(token, TokenTree::Punct(punct) if punct.as_char() == wanted)
}
