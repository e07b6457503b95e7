//! Which launches of a routine must wait for which: those that write what it reads, and those that
//! use memory which it overwrites. Launches without a path between them may run in any order.

use std::collections::{BTreeMap, BinaryHeap};
use std::ops::Range;

use super::routine::{Place, Routine};

/// Each has addresses of its own.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Space {
    Arena,
    Inputs,
    Temporaries,
    Results,
}

/// The launches that have used the present content of a range.
#[derive(Clone)]
struct Users {
    end: usize,
    writer: Option<usize>,
    readers: Vec<usize>,
}

/// Ranges that do not overlap, by their start.
#[derive(Default)]
struct Memory(BTreeMap<(Space, usize), Users>);

impl Memory {
    /// Returns the writer. What is read was written as just that range, or before the run.
    fn read(&mut self, (space, range): (Space, Range<usize>), launch: usize) -> Option<usize> {
        let unwritten = Users { end: range.end, writer: None, readers: Vec::new() };
        let users = self.0.entry((space, range.start)).or_insert(unwritten);
        users.readers.push(launch);
        users.writer
    }

    /// Returns the users of all that it overwrites.
    fn write(&mut self, (space, range): (Space, Range<usize>), launch: usize) -> Vec<usize> {
        let mut earlier = Vec::new();
        while let Some((&key, _)) = (self.0.range((space, 0)..(space, range.end)).next_back())
            .filter(|(_, users)| users.end > range.start)
            && let Some(users) = self.0.remove(&key)
        {
            earlier.extend(users.writer.iter().chain(&users.readers));
            if users.end > range.end {
                self.0.insert((space, range.end), users.clone());
            }
            if key.1 < range.start {
                self.0.insert(key, Users { end: range.start, ..users });
            }
        }
        let users = Users { end: range.end, writer: Some(launch), readers: Vec::new() };
        self.0.insert((space, range.start), users);
        earlier
    }
}

impl Routine {
    fn range_of(&self, place: Place) -> Option<(Space, Range<usize>)> {
        let (space, start, len) = match place {
            Place::Constant(_) => return None,
            Place::Arena { offset, len } => (Space::Arena, offset, len.max(1)),
            Place::Input(index) => (Space::Inputs, index, 1),
            Place::Temporary(index) => (Space::Temporaries, index, 1),
            Place::Result(index) => match self.results[index].donor {
                Some(input) => (Space::Inputs, input, 1),
                None => (Space::Results, index, 1),
            },
        };
        Some((space, start..start.saturating_add(len)))
    }

    /// Fills in each launch's `after`.
    pub fn find_dependencies(&mut self) {
        let mut memory = Memory::default();
        for index in 0..self.launches.len() {
            let launch = &self.launches[index];
            let (inputs, outputs) = launch.operands.split_at(launch.input_count);
            let read = inputs.iter().filter_map(|&place| memory.read(self.range_of(place)?, index));
            let mut after = Vec::from_iter(read);
            for range in outputs.iter().filter_map(|&place| self.range_of(place)) {
                after.extend(memory.write(range, index));
            }
            after.retain(|&other| other != index);
            after.sort_unstable();
            after.dedup();
            self.launches[index].after = after;
        }
    }

    /// Takes the branches last to first, as far as the dependencies allow.
    pub fn reverse_branches(&mut self) {
        let mut waits = Vec::from_iter(self.launches.iter().map(|launch| launch.after.len()));
        let mut followers = vec![Vec::new(); waits.len()];
        for (index, launch) in self.launches.iter().enumerate() {
            launch.after.iter().for_each(|&other| followers[other].push(index));
        }
        let mut ready = BinaryHeap::from_iter((0..waits.len()).filter(|&index| waits[index] == 0));
        let mut launches = Vec::from_iter(self.launches.drain(..).map(Some));
        while let Some(index) = ready.pop() {
            self.launches.extend(launches[index].take());
            for &follower in &followers[index] {
                waits[follower] -= 1;
                ready.extend((waits[follower] == 0).then_some(follower));
            }
        }
        self.find_dependencies();
    }
}
