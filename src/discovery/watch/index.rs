//! Which inputs an event on some path concerns.
//!
//! All paths here are absolute and free of links above their last part, as events name them.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, Weak};

use super::other_names::has_other_name;
use crate::config::is_litter;
use crate::discovery::input::Input;

/// The way from a path to what it names.
#[derive(Default)]
pub(super) struct Route {
    pub links: Vec<PathBuf>,
    /// The file or folder, or else the first part of the way that does not exist.
    pub target: PathBuf,
    /// Whether the folder above the target would not tell of a change to what the target holds.
    needs_own_watch: bool,
}

impl Route {
    pub fn of(path: &Path) -> Self {
        let mut route = Self::default();
        let mut rest = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        while let Some(next) = route.walk(&rest).filter(|_| route.links.len() <= MAX_LINKS) {
            rest = next;
        }
        route
    }

    /// Goes as far as the first link, and returns the path with that link replaced.
    fn walk(&mut self, path: &Path) -> Option<PathBuf> {
        self.target.clear();
        let mut parts = path.components();
        while let Some(part) = parts.next() {
            if part == Component::ParentDir {
                self.target.pop();
                continue;
            }
            self.target.push(part);
            self.needs_own_watch = false;
            let metadata = self.target.symlink_metadata().ok()?;
            self.needs_own_watch =
                metadata.is_dir() || metadata.is_file() && has_other_name(&self.target, &metadata);
            if metadata.is_symlink() {
                self.links.push(self.target.clone());
                return Some(self.target.parent()?.join(self.target.read_link().ok()?).join(parts.as_path()));
            }
        }
        None
    }

    /// Those in which a change could change what the path names or holds. A file with another name counts as one.
    pub fn folders(&self) -> impl Iterator<Item = &Path> {
        let parents = self.links.iter().chain([&self.target]).filter_map(|entry| entry.parent());
        parents.chain(self.needs_own_watch.then_some(self.target.as_path()))
    }
}

/// Files, folders and links, whether or not they exist.
#[derive(Default)]
pub(super) struct Index(BTreeMap<PathBuf, Vec<Weak<Input>>>);

impl Index {
    pub fn add(&mut self, route: &Route, input: &Arc<Input>) {
        for entry in route.links.iter().chain([&route.target]) {
            let inputs = self.0.entry(entry.clone()).or_insert_with(|| Vec::with_capacity(1));
            if inputs.len() == inputs.capacity() {
                inputs.retain(is_held);
            }
            inputs.push(Arc::downgrade(input));
        }
    }

    /// Those at `path` or below it, and that of the folder that lists it.
    pub fn concerned_by<'a>(&'a self, path: &'a Path) -> impl Iterator<Item = Arc<Input>> {
        let is_listed = !path.file_name().is_some_and(is_litter);
        let of_folder = path.parent().filter(|_| is_listed).and_then(|folder| self.0.get(folder));
        self.at_or_below(path).chain(of_folder).flatten().filter_map(Weak::upgrade)
    }

    pub fn has_any_in(&self, folder: &Path) -> bool {
        self.at_or_below(folder).next().is_some()
    }

    fn at_or_below<'a>(&'a self, path: &'a Path) -> impl Iterator<Item = &'a Vec<Weak<Input>>> {
        let from_here = self.0.range::<Path, _>((Bound::Included(path), Bound::Unbounded));
        from_here.take_while(move |(entry, _)| entry.starts_with(path)).map(|(_, inputs)| inputs)
    }

    pub fn all(&self) -> Vec<Arc<Input>> {
        let mut all: Vec<_> = self.0.values().flatten().filter_map(Weak::upgrade).collect();
        all.sort_unstable_by_key(Arc::as_ptr);
        all.dedup_by_key(|input| Arc::as_ptr(input));
        all
    }

    pub fn drop_unused(&mut self) {
        self.0.retain(|_, inputs| inputs.iter().any(is_held));
    }
}

fn is_held(input: &Weak<Input>) -> bool {
    input.strong_count() > 0
}

const MAX_LINKS: usize = 40;
