//! The descriptors while they are being filled, and the changes that the search can make to them.
//!
//! Every change keeps to one rule: no two points of a descriptor are on the same relay or have the same auth key. A
//! client finds a point by either and always gets the first, so the second would get no clients and could keep them
//! from ever fetching a newer descriptor.
//!
//! In the search, a `backend` is an index into [`Layout::candidates`], a `descriptor` is an index into
//! [`Layout::descriptors`], and an `index` is the position of an entry within its descriptor.

use super::candidate::Candidate;
use crate::descriptor::IntroPoint;

/// A descriptor should list at least as many points as an ordinary onion service does.
pub const MIN_POINTS: usize = 3;

/// One introduction point in one descriptor. A point that is in three descriptors makes three entries.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub backend: usize,
    pub point: &'a IntroPoint,
}

/// Which entries of a descriptor have the relay or the auth key of a point, and so keep it out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Clash {
    None,
    With {
        index: usize,
    },
    /// One has its relay and another its auth key, which happens only if a backend has copied an auth key.
    WithTwo,
}

#[derive(Clone)]
pub struct Layout<'a> {
    pub candidates: &'a [Candidate<'a>],
    /// The entries of each descriptor.
    pub descriptors: Vec<Vec<Entry<'a>>>,
    /// How many entries each backend has, over all descriptors.
    pub entry_counts: Vec<usize>,
    /// The most entries that a finished descriptor may have.
    pub max_points: usize,
}

impl<'a> Layout<'a> {
    pub fn empty(candidates: &'a [Candidate<'a>], descriptor_count: usize, max_points: usize) -> Self {
        Self {
            candidates,
            descriptors: vec![Vec::new(); descriptor_count],
            entry_counts: vec![0; candidates.len()],
            max_points,
        }
    }

    /// The backends that have at least one entry.
    pub fn listed(&self) -> impl Iterator<Item = usize> {
        (0..self.entry_counts.len()).filter(|&backend| self.entry_counts[backend] > 0)
    }

    /// How many backends are listed.
    pub fn backend_count(&self) -> usize {
        self.listed().count()
    }

    /// The sum of the weights of the listed backends.
    pub fn listed_weight(&self) -> f64 {
        self.listed().map(|backend| self.candidates[backend].weight).sum()
    }

    pub fn is_full(&self, descriptor: usize) -> bool {
        self.descriptors[descriptor].len() >= self.max_points
    }

    /// Whether the descriptor has fewer than [`MIN_POINTS`], and is allowed more.
    pub fn is_too_short(&self, descriptor: usize) -> bool {
        self.descriptors[descriptor].len() < MIN_POINTS.min(self.max_points)
    }

    /// How many entries `backend` has in one descriptor.
    pub fn count_in(&self, descriptor: usize, backend: usize) -> usize {
        self.descriptors[descriptor].iter().filter(|entry| entry.backend == backend).count()
    }

    pub fn clash(&self, descriptor: usize, point: &IntroPoint) -> Clash {
        let mut clash = Clash::None;
        for (index, entry) in self.descriptors[descriptor].iter().enumerate() {
            if entry.point.relay == point.relay || entry.point.auth_key == point.auth_key {
                if clash != Clash::None {
                    return Clash::WithTwo;
                }
                clash = Clash::With { index };
            }
        }
        clash
    }

    /// The descriptors, starting with the one that best suits another point of `backend`.
    pub fn shortest_first(&self, backend: usize) -> Vec<usize> {
        /// The length decides, and the backend's own entries break a tie.
        #[derive(PartialEq, Eq, PartialOrd, Ord)]
        struct Fullness {
            length: usize,
            own_entries: usize,
        }

        let mut descriptors = Vec::from_iter(0..self.descriptors.len());
        descriptors.sort_by_cached_key(|&descriptor| Fullness {
            length: self.descriptors[descriptor].len(),
            own_entries: self.count_in(descriptor, backend),
        });
        descriptors
    }

    /// Gives `backend` another entry in the descriptor, even if that is full. Returns false, and changes nothing,
    /// if no place can be freed for it.
    pub fn add(&mut self, descriptor: usize, backend: usize) -> bool {
        let added = self.find_place(descriptor, backend, &mut Vec::new());
        if added {
            self.entry_counts[backend] += 1;
        }
        added
    }

    /// Lists a point of `backend` that clashes with no entry. Failing that, it takes the place of another backend,
    /// which must find one in the same way. This is the augmenting path of bipartite matching. `tried` has the
    /// indices of the entries that are not to be replaced again.
    fn find_place(&mut self, descriptor: usize, backend: usize, tried: &mut Vec<usize>) -> bool {
        let points = &self.candidates[backend].points;
        // Starting one further on each time spreads the backend's points over the descriptors.
        let in_turn = points.iter().cycle().skip(self.entry_counts[backend]).take(points.len());
        for point in in_turn.clone() {
            if self.clash(descriptor, point) == Clash::None {
                self.descriptors[descriptor].push(Entry { backend, point });
                return true;
            }
        }
        for point in in_turn {
            let Clash::With { index } = self.clash(descriptor, point) else { continue };
            let other = self.descriptors[descriptor][index];
            if other.backend == backend || tried.contains(&index) {
                continue;
            }
            tried.push(index);
            self.descriptors[descriptor][index] = Entry { backend, point };
            if self.find_place(descriptor, other.backend, tried) {
                return true;
            }
            self.descriptors[descriptor][index] = other;
        }
        false
    }

    /// Appends an entry that is known to clash with none of the descriptor's.
    pub fn push(&mut self, descriptor: usize, entry: Entry<'a>) {
        self.entry_counts[entry.backend] += 1;
        self.descriptors[descriptor].push(entry);
    }

    pub fn remove(&mut self, descriptor: usize, index: usize) {
        let removed = self.descriptors[descriptor].remove(index);
        self.entry_counts[removed.backend] -= 1;
    }

    /// Returns the entry that was there. No other entry of the descriptor may clash with the new one.
    pub fn replace(&mut self, descriptor: usize, index: usize, entry: Entry<'a>) -> Entry<'a> {
        let replaced = std::mem::replace(&mut self.descriptors[descriptor][index], entry);
        self.entry_counts[entry.backend] += 1;
        self.entry_counts[replaced.backend] -= 1;
        replaced
    }

    /// Gives an entry's backend an entry in another descriptor instead, perhaps with another of its points.
    /// Returns false, and changes nothing, if it cannot.
    pub fn move_entry(&mut self, from: usize, index: usize, to: usize) -> bool {
        let backend = self.descriptors[from][index].backend;
        if self.is_full(to) || !self.add(to, backend) {
            return false;
        }
        self.remove(from, index);
        true
    }

    /// Takes on the entries of another layout of the same candidates, reusing this one's memory.
    pub fn copy_entries_from(&mut self, other: &Self) {
        self.descriptors.clone_from(&other.descriptors);
        self.entry_counts.clone_from(&other.entry_counts);
    }
}
