//! Points on pages, and the moves that keep one point per relay on each.
//!
//! A client finds a point by its relay and always gets the first entry, so a second point on one relay would get
//! no visitors and could keep clients from ever fetching a newer descriptor.

use std::collections::BTreeSet;

use crate::crypto::RelayId;
use crate::descriptor::IntroPoint;

pub(super) struct Candidate<'a> {
    pub weight: f64,
    /// Each on a different relay.
    pub points: Vec<&'a IntroPoint>,
}

#[derive(Clone, Copy)]
pub(super) struct Seat<'a> {
    /// An index among the candidates.
    pub backend: usize,
    pub point: &'a IntroPoint,
}

#[derive(Clone)]
pub(super) struct Layout<'a> {
    pub candidates: &'a [Candidate<'a>],
    pub pages: Vec<Vec<Seat<'a>>>,
    /// How many seats each backend has.
    pub counts: Vec<usize>,
    pub max_points: usize,
}

impl<'a> Layout<'a> {
    pub fn new(candidates: &'a [Candidate<'a>], pages: usize, max_points: usize) -> Self {
        Self { candidates, pages: vec![Vec::new(); pages], counts: vec![0; candidates.len()], max_points }
    }

    pub fn backends(&self) -> usize {
        self.listed().count()
    }

    pub fn listed(&self) -> impl Iterator<Item = usize> {
        (0..self.counts.len()).filter(|&backend| self.counts[backend] > 0)
    }

    pub fn has_room(&self, page: usize) -> bool {
        self.pages[page].len() < self.max_points
    }

    pub fn count_on(&self, page: usize, backend: usize) -> usize {
        self.pages[page].iter().filter(|seat| seat.backend == backend).count()
    }

    /// The pages, from the one that best suits another point of `backend`.
    pub fn shortest_first(&self, backend: usize) -> Vec<usize> {
        let mut pages = Vec::from_iter(0..self.pages.len());
        pages.sort_by_cached_key(|&page| (self.pages[page].len(), self.count_on(page, backend)));
        pages
    }

    /// Seats each backend where it sat before, with another of its points if that one is gone.
    pub fn restore(&mut self, page: usize, earlier: impl Iterator<Item = (usize, &'a IntroPoint)>) {
        let mut lost = Vec::new();
        for (backend, point) in earlier.take(self.max_points) {
            match self.candidates[backend].points.contains(&point) {
                true => self.insert(page, Seat { backend, point }),
                false => lost.push(backend),
            }
        }
        lost.into_iter().for_each(|backend| _ = self.add(page, backend));
    }

    /// Gives `backend` another point on the page, if need be by moving others to their spare points. It does not
    /// look at the page's length.
    pub fn add(&mut self, page: usize, backend: usize) -> bool {
        let added = self.take_relay(page, backend, &mut Vec::new());
        self.counts[backend] += usize::from(added);
        added
    }

    fn take_relay(&mut self, page: usize, backend: usize, tried: &mut Vec<RelayId>) -> bool {
        let points = &self.candidates[backend].points;
        // Going round its points spreads them over the pages.
        let in_turn = points.iter().cycle().skip(self.counts[backend]).take(points.len());
        if let Some(point) = in_turn.clone().find(|point| self.holder(page, point).is_none()) {
            self.pages[page].push(Seat { backend, point });
            return true;
        }
        for point in in_turn {
            let Some(index) = self.holder(page, point) else { continue };
            let holder = self.pages[page][index].backend;
            if holder != backend && !tried.contains(&point.relay) {
                tried.push(point.relay);
                if self.take_relay(page, holder, tried) {
                    self.pages[page][index] = Seat { backend, point };
                    return true;
                }
            }
        }
        false
    }

    /// Gives a seat to each of `backends` that has none, as far as any arrangement allows, and the earlier first.
    pub fn cover(&mut self, backends: impl Iterator<Item = usize>) {
        // What led nowhere for one backend leads nowhere for the next.
        let mut tried = BTreeSet::new();
        for backend in backends {
            if self.counts[backend] == 0 && self.seat(backend, &mut tried) {
                tried.clear();
            }
        }
    }

    /// Takes a free seat, or else that of a backend that has others or can find one.
    fn seat(&mut self, backend: usize, tried: &mut BTreeSet<(usize, RelayId)>) -> bool {
        if self.shortest_first(backend).into_iter().any(|page| self.has_room(page) && self.add(page, backend))
        {
            return true;
        }
        let mut options = Vec::new();
        for page in 0..self.pages.len() {
            for &point in &self.candidates[backend].points {
                let indices =
                    self.holder(page, point).map_or(0..self.pages[page].len(), |index| index..index + 1);
                let untried =
                    indices.filter(|&index| !tried.contains(&(page, self.pages[page][index].point.relay)));
                options.extend(untried.map(|index| (page, index, point)));
            }
        }
        options
            .sort_by_key(|&(page, index, _)| std::cmp::Reverse(self.counts[self.pages[page][index].backend]));
        options.into_iter().any(|(page, index, point)| {
            if !tried.insert((page, self.pages[page][index].point.relay)) {
                return false;
            }
            let ousted = self.replace(page, index, Seat { backend, point });
            let was_untried = tried.insert((page, point.relay));
            let settled = self.counts[ousted.backend] > 0 || self.seat(ousted.backend, tried);
            if !settled {
                self.replace(page, index, ousted);
                if was_untried {
                    tried.remove(&(page, point.relay));
                }
            }
            settled
        })
    }

    /// Moves a seat's backend to another page.
    pub fn shift(&mut self, from: usize, index: usize, to: usize) -> bool {
        let moved = self.has_room(to) && self.add(to, self.pages[from][index].backend);
        if moved {
            self.remove(from, index);
        }
        moved
    }

    pub fn remove(&mut self, page: usize, index: usize) {
        self.counts[self.pages[page].remove(index).backend] -= 1;
    }

    fn insert(&mut self, page: usize, seat: Seat<'a>) {
        self.counts[seat.backend] += 1;
        self.pages[page].push(seat);
    }

    fn replace(&mut self, page: usize, index: usize, seat: Seat<'a>) -> Seat<'a> {
        let old = std::mem::replace(&mut self.pages[page][index], seat);
        self.counts[seat.backend] += 1;
        self.counts[old.backend] -= 1;
        old
    }

    fn holder(&self, page: usize, point: &IntroPoint) -> Option<usize> {
        self.pages[page].iter().position(|seat| seat.point.relay == point.relay)
    }
}
